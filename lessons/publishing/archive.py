"""The zip that the site offers: the lessons, and what they need.

It starts from the lessons and follows what they use. So it needs no git, and a file that merely lies in the
clone is never published. Nor are the exercises and the exams, whose files hold their answers.
"""

import io
import re
import zipfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from publishing import LESSONS, ROOT, imports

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
    return frozenset(with_all_they_use(lessons | {ROOT / name for name in ALWAYS}) - lessons)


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
    if path.parent == LESSONS:
        return used | {ROOT / name for name in re.findall(r"\brecipes/[\w-]+\.\w+", text)}
    # The library also loads its neighbours by name: "adam.cu", or "commands.train" from commands.py.
    for stem, ending in re.findall(r'"(\w+)\.(\w+)"', text):
        used |= {path.with_name(f"{stem}.{ending}"), path.with_name(f"{stem}.py")}
    return used


def pack(lessons: Iterable[Path]) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path in sorted({*library(), *lessons}):
            # With no date, so the same files give the same zip.
            entry = zipfile.ZipInfo(f"{Path(NAME).stem}/{path.relative_to(ROOT).as_posix()}")
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return content.getvalue()
