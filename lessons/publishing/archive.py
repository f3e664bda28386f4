"""The zip that the site offers: the lessons, what they need, and the recipes that the manual uses.

It starts from those pages and follows what they use. So it needs no git, and a file that merely lies in the
clone is never published. Nor are the exercises and the exams, whose files hold their answers.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from publishing import LESSONS, ROOT, imports, manual

NAME = "minitransformer-course.zip"
ALWAYS = [
    "LICENSE",
    "README.md",
    "pyproject.toml",
    "setup.cfg",
    "autograd/py.typed",
    "lessons/publishing/first_cell.py",  # by which a notebook knows the zip
    "minitransformer/__main__.py",
    "minitransformer/py.typed",
    *(
        f"minitransformer/trained/en-de-tiny/{name}"
        for name in ("README.md", "config.json", "model.safetensors", "sentencepiece.model")
    ),
    *(f"recipes/wmt14-{pair}-{size}.toml" for pair in ("en-de", "en-fr") for size in ("base", "big")),
]


@cache
def library() -> frozenset[Path]:
    """All that any lesson needs, so that the zip also serves lessons that are published later."""
    lessons = set(LESSONS.glob("[0-9][0-9]_*.py"))
    pages = [page for group in manual.groups().values() for page in group.values()]
    recipes = {recipe for page in pages for recipe in _recipes_in(page.read_text(encoding="utf-8"))}
    return frozenset(with_all_they_use(lessons | recipes | {ROOT / name for name in ALWAYS}) - lessons)


def with_all_they_use(waiting: set[Path]) -> set[Path]:
    found: set[Path] = set()
    while waiting := {path for path in waiting - found if path.is_file()}:
        found |= waiting
        waiting = {other for path in waiting for other in _used_by(path)}
    return found


def _used_by(path: Path) -> set[Path]:
    if path.suffix not in (".py", ".cu", ".cuh"):
        return set()
    text = path.read_text(encoding="utf-8")
    used = imports.needed_by(path) if path.suffix == ".py" else set()
    if not path.is_relative_to(ROOT / "minitransformer"):
        return used | _recipes_in(text)
    # The library also loads its neighbours by name: "adam.cu", or "commands.train" from commands.py.
    for stem, ending in re.findall(r'"(\w+)\.(\w+)"', text):
        used |= {path.with_name(f"{stem}.{ending}"), path.with_name(f"{stem}.py")}
    return used


def _recipes_in(text: str) -> set[Path]:
    return {ROOT / name for name in re.findall(r"\brecipes/[\w-]+\.\w+", text)}


def pack(lessons: Iterable[Path]) -> bytes:
    paths = {*library(), *lessons}
    return to_zip(NAME, {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in paths})


def to_zip(name: str, files: Mapping[str, bytes]) -> bytes:
    """It unpacks to one folder, named as it is."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path in sorted(files):
            # With no date, so the same files give the same zip.
            entry = zipfile.ZipInfo(f"{Path(name).stem}/{path}")
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, files[path], zipfile.ZIP_DEFLATED)
    return content.getvalue()
