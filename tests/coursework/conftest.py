from types import SimpleNamespace

import course
import pytest
from marking.generating import make_exam, no_litter
from marking.grade import mark_all
from marking.gradebooks import zipped
from marking.process import CPU_SECONDS, Limits
from marking.source import read_exercises

from benchmarks.grading import write_submission
from tests.coursework.helpers import CONFINED, GRADE_FLAGS, students


@pytest.fixture(scope="session")
def exercises():
    return read_exercises()


@pytest.fixture(scope="session")
def solved(exercises):
    return {exercise.name: exercise.solved for exercise in exercises}


@pytest.fixture(scope="session")
def exams(exercises):
    with no_litter():
        return [make_exam(exercise, 0) for exercise in exercises]


@pytest.fixture(scope="session")
def pack(tmp_path_factory):
    """The students' pack. Copy it to change it."""
    folder = tmp_path_factory.mktemp("handed out") / "Übung 1"
    assert course.main(["export", str(folder)]) == 0
    return folder


@pytest.fixture
def mark(exams, tmp_path_factory):
    """Mark a path, or a dict of exercises' texts, on some lessons or on all."""

    def run(submission, *lessons, seconds=CPU_SECONDS, confined=CONFINED):
        if isinstance(submission, dict):
            submission = write_submission(tmp_path_factory.mktemp("submission"), submission)
        chosen = [exam for exam in exams if not lessons or {exam.name, int(exam.name[2:4])} & {*lessons}]
        with no_litter():
            return mark_all(students([submission], chosen), chosen, 0, Limits(seconds, confined))[0]

    return run


@pytest.fixture
def command(capsys):
    """Run course.py in this process."""

    def run(*arguments):
        flags = GRADE_FLAGS if arguments[0] == "grade" else []
        try:
            status = course.main([*map(str, arguments), *flags])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def grade(command, tmp_path, monkeypatch):
    """Mark exercise 01 in a bulk download with these members."""
    monkeypatch.chdir(tmp_path)

    def run(content, *flags):
        (tmp_path / "class.zip").write_bytes(content if isinstance(content, bytes) else zipped(content))
        return command("grade", "--class", "class.zip", "--lessons", 1, "--json", *flags)

    return run
