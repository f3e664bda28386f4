"""What the site adds to a lesson that was run: downloads, links to the source, answers and alt texts."""

import base64
import html
import re
from pathlib import Path
from typing import Any

from publishing import archive, imports, notebooks, pack
from publishing.answers import folded, with_answers
from publishing.mentions import link_to, with_links


def add_to_prose(cells: list[Any], lesson: Path, address: str) -> None:
    for cell in cells:
        cell.source = with_links(with_answers(cell.source, lesson), lesson)
    title, _, opening = cells[0].source.partition("\n")
    sources = "\n".join(f"- {link_to(path)}" for path in imports.sources_of(lesson))
    fold = sources and folded("The source that it imports", sources)
    cells[0].source = "\n\n".join([title, _downloads(lesson, address), _exercises(lesson), fold, opening])


def zip_link(name: str) -> str:
    return f'<a href="{name}" download>{name}</a>'


def _downloads(lesson: Path, address: str) -> str:
    notebook = _download("a notebook", f"{lesson.stem}.ipynb", notebooks.for_student(lesson, address))
    script = _download("a script", lesson.name, lesson.read_bytes())
    return (
        f'<p class="downloads">Download this lesson as {notebook} or {script}. What it imports is in '
        f'{zip_link(archive.NAME)}: see <a href="course.html#set-up">the set-up</a>.</p>'
    )


def _exercises(lesson: Path) -> str:
    if not (names := pack.exercises_of(lesson)):
        return ""
    files = " and ".join(f"<code>{name}.py</code>" for name in names)
    text = f"To practise, do {files} from {zip_link(pack.NAME)}"
    if int(number := lesson.name[:2]) <= pack.IN_THE_LAB:
        text += f', or <a href="lab/exercises.html#ex{number}">in your browser</a>'
    return f'<p class="downloads">{text}.</p>'


def _download(text: str, name: str, content: bytes) -> str:
    """The link holds the file. From a folder, a browser shows a linked text file and saves nothing."""
    data = base64.b64encode(content).decode()
    return f'<a download="{name}" href="data:application/octet-stream;base64,{data}">{text}</a>'


def take_pictures(cells: list[Any], lesson: Path) -> dict[str, bytes]:
    """The files that the cells' output now refers to. MyST-NB itself would drop a picture's alt text."""
    files: dict[str, bytes] = {}
    for output in (output for cell in cells for output in cell.get("outputs", []) if "data" in output):
        name = f"pictures/{lesson.stem}-{len(files) + 1}"
        if png := output.data.get("image/png"):
            files[f"{name}.png"] = base64.b64decode(png)
            shows = html.escape(output.metadata.get("image/png", {}).get("alt", ""))
            output.data = {"text/html": f'<img src="{name}.png" alt="{shows}">'}
        elif frame := re.search(r'srcdoc="([^"]*)"', output.data.get("text/html", "")):
            files[f"{name}.html"] = html.unescape(frame[1]).encode()
            link = f'<a href="{name}.html">Open this on its own page</a>, whose address keeps your choices.'
            output.data["text/html"] += f"<p>{link}</p>"
    return files
