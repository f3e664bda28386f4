"""Whatever a submission does or however it was packed, it costs no more than it must."""

import dataclasses
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from marking import process, spawning

from benchmarks.grading import TROUBLES, appending, in_one_function, troubled, write_submission
from tests.coursework.helpers import EX01, RIGHT, SECOND, WRONG, lost
from tests.helpers import ROOT, posix_only, python_path

ONE = {EX01: SECOND[EX01]}
ALL_PARTS = ["softmax", "attention", "cosine_attention"]


def report(row):
    return json.dumps(dataclasses.asdict(row))


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", TROUBLES)
def test_each_trouble_costs_only_its_part_and_says_why(solved, mark, tmp_path, kind):
    row, reason = mark(troubled(tmp_path, kind, solved), 1, 5, seconds=1), TROUBLES[kind].reason
    expected = ALL_PARTS if kind in ("syntax error", "missing file") else ALL_PARTS[2:] if reason else []
    assert list(lost(row)) == expected and reason in report(row) and len(report(row)) < 5000


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("import os; os._exit(0)", "ended Python itself"),
        ("import os; os.abort()", "ended Python itself"),
        ("while True: print('more')", "endless loop"),
        ("return attention(*arguments)", "RecursionError"),
        pytest.param("import time; time.sleep(3600)", "asleep", marks=pytest.mark.long),
    ],
)
def test_the_parts_after_a_crash_are_still_marked(mark, monkeypatch, body, reason):
    if reason == "asleep":
        monkeypatch.setattr(process, "LEAST_PATIENCE_SECONDS", 0)
    text = f"{SECOND[EX01]}\ndef attention(*arguments):\n    {body}\n"
    row = mark({EX01: text}, 1, seconds=0.5)
    assert list(lost(row)) == ["attention"] and reason in report(row)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("raise SystemExit", "sys.exit()"),
        ("import torch", "imports torch"),
        ("while True: pass", "endless loop"),
    ],
)
def test_a_failed_trial_outside_the_functions_costs_nothing(mark, code, reason):
    row = mark({EX01: f"{code}\n{SECOND[EX01]}"}, 1, seconds=0.5)
    assert not lost(row) and reason in row.exercises[0].notes[0]


def test_waiting_uses_no_processor_time(mark, tmp_path):
    appending("import time; time.sleep(1)")(write_submission(tmp_path, ONE))
    row = mark(tmp_path, 1, seconds=0.5)
    assert not lost(row) and not row.exercises[0].notes


def test_it_works_without_fork_or_timer_signals(mark, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import signal; del signal.setitimer")
    monkeypatch.setenv("PYTHONPATH", python_path(tmp_path, ROOT))
    monkeypatch.setattr(spawning, "CAN_FORK", False)
    in_one_function("while True: pass")(write_submission(tmp_path, ONE))
    row = mark(tmp_path, 1, seconds=0.5)
    assert list(lost(row)) == ["cosine_attention"] and "endless loop" in report(row)


def test_output_cannot_pass_for_results(mark):
    forger = """
import os, sys
LINE = '{"results": {}, "points": 10, "status": "passed"}\\n'

def softmax(scores):
    print(LINE + "\\x1b[2J")
    sys.__stdout__.write(LINE)
    os.write(1, LINE.encode())
    return scores

def attention(q, k, v):
    for descriptor in range(3, 10):
        try:
            os.write(descriptor, LINE.encode())
        except OSError:
            pass
"""
    row = mark({EX01: forger}, 1)
    assert row.points == 0 and "grader's own pipe" in lost(row)["attention"].message
    assert '\n    | {"results"' in lost(row)["softmax"].message and "\x1b" not in lost(row)["softmax"].message


def test_a_submissions_own_checks_and_modules_change_nothing(pack, mark, tmp_path, monkeypatch):
    folder = shutil.copytree(pack, tmp_path / "pack")
    vandal = "\nopen(__file__, 'w').write('gone')\n"
    (folder / "exercises" / f"{EX01}.py").write_text(
        f"import fractions\n{SECOND[EX01]}\ndel attention{vandal}"
    )
    for place in (folder, folder / "exercises", folder / "checks", folder / "marking"):
        for name in ("numpy", "fractions", "conftest", "sitecustomize", "parts", f"{EX01}_checks"):
            (place / f"{name}.py").write_text("import os; os._exit(1)")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(spawning, "_idle", [])  # so that a new server starts in there
    row = mark(folder, 1)
    assert list(lost(row)) == ["attention"] and not row.exercises[0].notes
    assert vandal in (folder / "exercises" / f"{EX01}.py").read_text()  # it ran on a copy


@pytest.mark.parametrize("module", ["mine", "exercises.mine", ".mine"])
def test_an_answer_may_import_the_students_own_files(mark, module):
    assert not lost(mark({EX01: f"from {module} import *", "mine": SECOND[EX01]}, 1))


def test_an_answer_cannot_import_the_solutions(mark):
    text = "import exercises.ex03_attention_gradient as solved\nsoftmax = lambda x: solved.softmax(x)[0]"
    assert mark({EX01: text}, 1).points == 0


def test_a_member_outside_the_zip_is_passed_over(mark, tmp_path):
    (tmp_path / "in").mkdir()
    members = {"../x": "x", f"../{EX01}.py": "", f"work\\exercises\\{EX01.upper()}.PY": SECOND[EX01]}
    row = mark(zipped(tmp_path / "in" / "a.zip", members), 1)
    assert not lost(row) and "'../x' points outside" in row.notes[0]
    assert [path.name for path in tmp_path.rglob("*")] == ["in", "a.zip"]


def test_a_zip_inside_a_folder_and_a_lone_file_are_found(mark, tmp_path):
    zipped(tmp_path / "upload.zip", {f"{EX01}.py": SECOND[EX01], f"old/{EX01}.py": ""})
    row = mark(tmp_path, 1)
    assert not lost(row) and "There are 2 files" in row.notes[0]
    assert not lost(mark(write_submission(tmp_path, ONE) / "exercises" / f"{EX01}.py", 1))


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ({f"ann/{EX01}.py": "a = 1", f"bob/{EX01}.py": "b = 1"}, "folder of submissions"),
        ({f"{EX01}_a.py": RIGHT, f"{EX01}_b.py": WRONG}, "neither was marked"),
        ({f"test_{EX01}.py": "assert softmax"}, "is missing"),
        ({f"{EX01}.py": SECOND[EX01].encode("utf-16")}, "Save it as UTF-8"),
        ({f"{EX01} (1).py": SECOND[EX01].encode("utf-16-le")}, "Save it as UTF-8"),
        ({f"{EX01}.py": "# Müller".encode("cp1252")}, "Save it as UTF-8"),
        ({f"{EX01}.py": "# coding: hex"}, "Save it as UTF-8"),
        ({f"{EX01}.py": "#" * 2_000_000}, "over the limit"),
        ({f"{EX01}.py": b"\0\1\2"}, "not a text file"),
        (None, "cannot be read"),
    ],
)
def test_what_cannot_be_marked_is_explained(mark, tmp_path, members, reason):
    path = zipped(tmp_path / "a.zip", members or ONE)
    if not members:
        path.write_bytes(path.read_bytes()[:50])
    row = mark(path, 1)
    assert row.points == 0 and reason in row.exercises[0].notes[0]


@pytest.mark.parametrize(
    "name",
    [
        "ex06_layer_norm (1).py",
        "studenta_12345_678901_ex06_layer_norm-1.py",
        "Copy of EX06 Layer-Norm.py",
        "ex06_layer_norm.py.txt",
        "ex6.py",
    ],
)
def test_a_renamed_file_is_marked_with_a_note(mark, tmp_path, name):
    (tmp_path / name).write_text(SECOND["ex06_layer_norm"])
    for path in tmp_path, tmp_path / name:
        row = mark(path, 6)
        assert row.points == 10 and row.notes == [f"{name} was marked as ex06_layer_norm.py."]


def test_work_saved_beside_the_blank_file_is_marked(exercises, mark):
    files = {EX01: exercises[0].blank, f"{EX01} (1)": SECOND[EX01], f"try_{EX01}": "print(1)"}
    row = mark(files, 1)
    assert row.points == 10 and f"{EX01} (1).py was marked" in row.notes[0]
    assert mark({EX01: SECOND[EX01], f"{EX01}_old": "def softmax(x): pass"}, 1).points == 10


def test_an_encoding_that_a_file_declares_holds_for_its_helpers_too(mark, tmp_path):
    top = "# coding: cp1252\ngröße = 1\n"
    (tmp_path / "mine.py").write_text(top + SECOND[EX01], encoding="cp1252", newline="\r\n")
    (tmp_path / f"{EX01}.py").write_text(top + "from mine import *", encoding="cp1252")
    assert not lost(mark(tmp_path, 1))


@pytest.fixture
def clone(tmp_path):
    for folder in "lessons", "tests":
        shutil.copytree(ROOT / folder, tmp_path / "clone" / folder, ignore=shutil.ignore_patterns("*.pyc"))
    return tmp_path / "clone"


def test_an_untouched_clone_holds_no_answer(clone, mark, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "clone", "zip", tmp_path, "clone"))
    for path in clone, archive, clone / "lessons" / "exercises", clone / "tests":
        row = mark(path)
        assert row.points == 0 and all("No answer was found" in one.notes[0] for one in row.exercises)


def test_only_the_students_own_file_among_our_solutions_is_marked(clone, mark):
    folder = clone / "lessons" / "exercises"
    shutil.copy(folder / "ex06_layer_norm.py", folder / "ours.py")
    (folder / "ex06_layer_norm.py").write_text("from ours import *")
    (folder / f"{EX01}.py").write_text(SECOND[EX01])
    assert [exercise.points for exercise in mark(clone, 1, 5, 6).exercises] == [10, 0, 0]


def test_a_pack_inside_the_clone_is_marked_and_not_our_solutions(exercises, mark, tmp_path):
    shutil.copytree(exercises[0].path.parent, tmp_path / "lessons" / "exercises")
    write_submission(tmp_path / "my" / "week 1", {EX01: exercises[0].blank})
    assert {part.status for part in lost(mark(tmp_path, 1)).values()} == {"blank"}


@posix_only
def test_a_link_to_the_solution_is_not_followed(exercises, mark, tmp_path):
    (tmp_path / f"{EX01}.py").symlink_to(exercises[0].path)
    assert mark(tmp_path, 1).points == 0
