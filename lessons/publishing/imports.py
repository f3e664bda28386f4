"""Which of our files a script imports, found by reading it. Nothing is run."""

import ast
from functools import cache
from pathlib import Path

from publishing import LESSONS, ROOT


@cache
def modules() -> dict[str, Path]:
    """Each file that a lesson or an exercise could import, by its dotted name."""
    found = {path.stem: path for path in LESSONS.glob("*.py")}
    beside = [LESSONS / name for name in ("diagrams", "marking", "paper_run")]
    for package in (ROOT / "autograd", ROOT / "minitransformer", *beside):
        for path in package.rglob("*.py"):
            parts = path.relative_to(package.parent).with_suffix("").parts
            found[".".join(parts).removesuffix(".__init__")] = path
    return found


@cache
def imported(path: Path) -> list[tuple[str, str]]:
    """`from autograd import Tensor` gives ("Tensor", "autograd.Tensor")."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            before = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names += [(alias.asname or alias.name, before + alias.name) for alias in node.names]
    return names


def needed_by(path: Path) -> set[Path]:
    """What its imports run. To import a.b.c is to run a, a.b and a.b.c."""
    names = [dotted.split(".") for _, dotted in imported(path)]
    starts = {".".join(parts[: end + 1]) for parts in names for end in range(len(parts))}
    return {modules()[name] for name in starts & modules().keys()}


def home(dotted: str) -> Path | None:
    """The file that defines a name, however many packages hand it on."""
    if not dotted or dotted in modules():
        return modules().get(dotted)
    owner, _, name = dotted.rpartition(".")
    path = home(owner)
    if path and path.name == "__init__.py" and (origin := dict(imported(path)).get(name)):
        return home(origin)
    return path


@cache
def sources_of(lesson: Path) -> list[Path]:
    """The files that define what a lesson uses: for `ops.softmax`, that is softmax.py."""
    names = dict(imported(lesson))
    used = list(names.values())
    for node in ast.walk(ast.parse(lesson.read_bytes())):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in names:
            used.append(f"{names[node.value.id]}.{node.attr}")
    return sorted({path for path in map(home, used) if path and path.name != "__init__.py"})
