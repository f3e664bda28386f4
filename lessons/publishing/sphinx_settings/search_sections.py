"""A Sphinx extension that writes the text of every section to sections.js, for static/search.js.

Sphinx's own search fetches each page for its excerpt, which a browser forbids when the site is a folder.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# A section inside this one has its own entry. The only note says that the lab is missing, until it is added.
LEFT_OUT = ("comment", "math_block", "note", "section", "title")
sections: list[dict[str, str]] = []


def pieces(node: Any) -> Iterator[str]:
    """The text, without output, or what is folded away: an excerpt must not give an answer away."""
    folded = False
    for child in node.children:
        if child.tagname == "raw":
            folded = child.astext().startswith("<details") or (folded and "</details" not in child.astext())
        elif folded or child.tagname in LEFT_OUT:
            continue
        elif child.tagname == "#text":
            yield child.astext()
        elif child.tagname == "math":
            yield re.sub(r"\\(mathrm|text|\W)|[\\{}]", "", child.astext())
        elif "cell_output" not in child["classes"]:
            yield from pieces(child)
            yield " " * (child.tagname in ("paragraph", "literal_block"))


def defined_in(node: Any) -> Iterator[str]:
    """The names that a section explains: code that opens a row or an item, and a command's [--flags]."""
    for child in node.children:
        if child.tagname in ("row", "list_item"):
            opening = child.next_node(lambda node: node.tagname == "#text" and node.astext())
            if opening and opening.parent.tagname == "literal":
                yield opening.astext()
        elif child.tagname == "literal_block":
            yield from re.findall(r"\[(--[\w-]+)", child.astext())
        elif child.tagname != "section":
            yield from defined_in(child)


def collect(app: Any, tree: Any, page: str) -> None:
    for section in tree.findall(lambda node: node.tagname == "section"):
        entry = {
            "link": f"{page}.html" + ("" if section.parent is tree else f"#{section['ids'][0]}"),
            "page": app.env.titles[page].astext(),
            "heading": section[0].astext(),
            "defines": ", ".join(defined_in(section)),
            "text": " ".join("".join(pieces(section)).split()),
        }
        sections.append(entry)


def write(app: Any, error: Exception | None) -> None:
    Path(app.outdir, "sections.js").write_text(f"const SECTIONS = {json.dumps(sections)};\n")


def setup(app: Any) -> None:
    app.connect("doctree-resolved", collect)
    app.connect("build-finished", write)
