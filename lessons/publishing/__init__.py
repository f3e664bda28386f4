"""From the lessons' scripts to notebooks and a site. `course.py build` is the way in."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LESSONS = ROOT / "lessons"


class CourseError(Exception):
    """The message names the cause and the cure, and the command prints nothing else."""


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
