import json
import sys
from importlib.util import find_spec
from pathlib import Path

from marking.grade import EXTRA
from marking.students import read_named

ANSWERS = Path(__file__).with_name("answers")  # a second set, which shares no code with the solutions
SECOND = {path.stem: path.read_text(encoding="utf-8") for path in sorted(ANSWERS.glob("ex*.py"))}
EX01 = "ex01_attention"
CAN_CONFINE = sys.platform in ("linux", "darwin")
CONFINED = CAN_CONFINE and all(map(find_spec, EXTRA))  # on a plain install, the tests mark unconfined
GRADE_FLAGS = [] if CONFINED else ["--unconfined"]
RIGHT, WRONG = SECOND[EX01], SECOND[EX01].replace("axis=-1", "axis=0")  # 10 points, and 8
FILE = f"{EX01}.py"


def lost(row):
    """The parts that did not pass, by name."""
    return {part.name: part for exercise in row.exercises for part in exercise.parts if not part.points}


def changed(text, old, new):
    assert text.count(old) == 1, old
    return text.replace(old, new)


def notebook(*sources):
    cells = [{"cell_type": "code", "source": source.splitlines(True)} for source in sources]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "def ("}, *cells]})


def students(paths, exams):
    return read_named(paths, {f"{exam.name}.py": exam.functions for exam in exams})
