"""The single source: for each exercise, a solved file and its checks. docs/instructors.md has the format."""

import ast
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from marking.parts import CHECKS, Part, load_checks, run_text, source_text
from minitransformer import UserError

SHIPPED = Path(__file__).resolve().parents[1] / "exercises"
MARKER = re.compile(
    r"(\s*)#+\s*(BEGIN SOLUTION|END SOLUTION|MISTAKE(?=:)|HINT(?=:)):?\s*(.*?)\s*", re.IGNORECASE
)


class Mistake(NamedTuple):
    hint: str
    text: str  # the whole file, with that mistake made


@dataclass
class Exercise:
    path: Path
    checks: Path
    parts: list[Part]
    minutes: int
    solved: str
    blank: str
    mistakes: list[Mistake]

    @property
    def name(self) -> str:
        return self.path.stem


def read_exercises(source: Path | None = None, lessons: str | None = None) -> list[Exercise]:
    folder = source or SHIPPED
    paths = [path for path in sorted(folder.glob("ex[0-9][0-9]_*.py")) if not path.name.endswith(CHECKS)]
    if not paths:
        raise UserError(
            f"{folder} holds no exercise: each is a file such as ex01_NAME.py, with ex01_NAME{CHECKS}"
        )
    numbers = sorted({int(path.name[2:4]) for path in paths})
    chosen = numbers if lessons is None else _chosen(lessons, numbers)
    return [read_exercise(path) for path in paths if int(path.name[2:4]) in chosen]


def refuse_inside(output: Path, inputs: Sequence[Path]) -> None:
    """Ask this before making the folders that lead to `output`."""
    for path in inputs:
        if output.resolve().is_relative_to(path.resolve()):
            raise UserError(f"writing {output} would change {path}, which is an input: choose another place")


def _chosen(lessons: str, numbers: list[int]) -> list[int]:
    chosen = []
    for term in lessons.split(","):
        if not (match := re.fullmatch(r"\s*(\d{1,2})(?:\s*[-–]\s*(\d{1,2}))?\s*", term)):
            raise UserError(f"cannot read --lessons {lessons!r}: write it like 3, 1-4 or 1-4,13")
        if not (found := [n for n in numbers if int(match[1]) <= n <= int(match[2] or match[1])]):
            raise UserError(f"--lessons {term} has no exercise: choose from {', '.join(map(str, numbers))}")
        chosen += found
    return chosen


@contextmanager
def blaming(path: Path, doing: str) -> Iterator[None]:
    """An error in an instructor's own code gets its line, and no traceback through ours."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f"{f.filename}, line {f.lineno}" for f in frames if Path(f.filename).parent == path.parent]
        raise UserError(f"{[path, *theirs][-1]}: {type(error).__name__} in {doing}: {error}") from None


def read_exercise(path: Path) -> Exercise:
    checks_path = path.with_name(path.stem + CHECKS)
    if not checks_path.is_file():
        raise UserError(f"{path} has no checks: write {checks_path.name} beside it")
    solved, blank, mistakes = _split(path)
    with blaming(path, "loading it"):
        solution, checks = run_text(solved, path), load_checks(checks_path)
    parts, minutes = getattr(checks, "PARTS", None), getattr(checks, "MINUTES", None)
    if not (isinstance(parts, list) and parts and all(isinstance(part, Part) for part in parts) and minutes):
        raise UserError(f"{checks_path} must set MINUTES, and PARTS to a list such as [value(...), *op(...)]")
    for part in parts:
        if not hasattr(solution, part.function):
            raise UserError(f"{checks_path} checks {part.function}, but {path.name} has no such function")
        if [other.name for other in parts].count(part.name) > 1:
            raise UserError(f"{checks_path} has two parts named {part.name!r}: rename one")
        if not isinstance(part.points, int) or part.points < 1:
            raise UserError(f"{checks_path}: give {part.name!r} a whole number of points, of at least 1")

    with blaming(path, "its blank version"):
        definitions = [node for node in ast.parse(blank).body if isinstance(node, ast.FunctionDef)]
    for node in definitions:
        if node.name in (part.function for part in parts) and "NotImplementedError" not in ast.unparse(node):
            raise UserError(f"{path}: put {node.name}'s answer between # BEGIN SOLUTION and # END SOLUTION")
    return Exercise(path, checks_path, parts, minutes, solved, blank, mistakes)


def _split(path: Path) -> tuple[str, str, list[Mistake]]:
    """The file with its solutions, without them, and with each known mistake."""
    solved: list[str] = []
    blank: list[str] = []
    changes: list[tuple[int, str]] = []  # a line of `solved`, and what takes its place
    hints: list[list[str]] = []
    opened = 0
    for number, line in enumerate(source_text(path.read_bytes(), path).removesuffix("\n").split("\n"), 1):
        if number <= 2 and re.match(r"\s*#.*coding[:=]", line):
            line = ""  # a pack is in UTF-8
        if not (marker := MARKER.fullmatch(line)):
            solved.append(line)
            blank += [] if opened else [line]
            continue
        indent, kind, rest = marker[1], marker[2].upper(), marker[3]
        if bool(opened) == (kind == "BEGIN SOLUTION") or (kind == "HINT" and not hints):
            raise UserError(
                f"{path}, line {number}: # {kind} is out of place. "
                "The order is BEGIN SOLUTION, any MISTAKE with its HINT, END SOLUTION"
            )
        if kind == "BEGIN SOLUTION":
            opened = number
            blank.append(f"{indent}raise NotImplementedError  # {rest or 'your code replaces this line'}")
        elif kind == "END SOLUTION":
            opened = 0
        elif kind == "MISTAKE":
            changes.append((len(solved) - 1, rest))
            hints.append([])
        else:
            hints[-1].append(rest)
    if opened:
        raise UserError(f"{path}, line {opened}: this solution has no # END SOLUTION")

    mistakes = []
    for (index, code), hint in zip(changes, hints, strict=True):
        indent = solved[index][: -len(solved[index].lstrip())]
        mistakes.append(
            Mistake(" ".join(hint), "\n".join([*solved[:index], indent + code, *solved[index + 1 :], ""]))
        )
    return "\n".join([*solved, ""]), "\n".join([*blank, ""]), mistakes
