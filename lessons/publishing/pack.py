"""The students' pack that the site offers: what `course.py export` writes, less any file of the user's."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

from publishing import LESSONS, ROOT, archive

NAME = "minitransformer-exercises.zip"
IN_THE_LAB = 9  # the exercises up to this number can be done in the browser
COMMANDS = ("pack", "reward", "project", "gpt_project")  # what a pack's scripts run, in marking/


@cache
def shipped() -> list[str]:
    """The exercises in the guide's table. Any other in the folder may be an instructor's exam."""
    guide = (ROOT / "docs" / "instructors.md").read_text(encoding="utf-8")
    return re.findall(r"^\| `(ex\d\d_\w+)` \|", guide, re.M)


def exercises_of(lesson: Path) -> list[str]:
    return [name for name in shipped() if name[2:4] == lesson.name[:2]]


def zipped(lessons: Collection[Path]) -> bytes:
    """The project takes longest to make, and needs the whole course. So it comes only with that."""
    names = [name for lesson in lessons for name in exercises_of(lesson)]
    is_whole = set(lessons) == set(LESSONS.glob("[0-9][0-9]_*.py"))
    return archive.to_zip(NAME, students_pack(*(shipped() if is_whole else names)))


@cache
def students_pack(*more: str) -> dict[str, bytes]:
    """Each file by its path in the pack. It has the lab's exercises, and any that are named."""
    from marking.export import without_checks  # only now: --help need not wait for NumPy
    from marking.source import SHIPPED, read_exercise

    names = [name for name in shipped() if int(name[2:4]) <= IN_THE_LAB or name in more]
    exercises = [read_exercise(SHIPPED / f"{name}.py") for name in names]
    commands = {LESSONS / "marking" / f"{name}.py" for name in COMMANDS}
    used = archive.with_all_they_use(commands | {exercise.checks for exercise in exercises})
    files = {
        name: content
        for name, content in without_checks(exercises).items()
        if not name.startswith("marking/") or LESSONS / name in used
    }
    for name in names:
        files |= _checks(name)
    return files


@cache
def _checks(name: str) -> dict[str, bytes]:
    """These take the time, so the lab's pack and the site's share them."""
    from marking.export import checks_of
    from marking.source import SHIPPED, read_exercise

    return checks_of(read_exercise(SHIPPED / f"{name}.py"))
