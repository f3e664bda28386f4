"""The grader marks what the student last meant, and names every file that it passes over."""

import io
import json
import shutil
import tarfile

import pytest
from marking.gradebooks import zipped

from benchmarks.grading import write_submission
from tests.coursework.helpers import EX01, FILE, RIGHT, SECOND, WRONG, students

UUID = "3f2b8c1e-7a4d-4e9b-b1c6-0d5e8f7a2c94"
IMPORTING = "from helpers import *"
STUBS = """
def softmax(scores):
    "To do."

def attention(q, k, v):
    pass

def cosine_attention(*arguments):
    return None
"""


def tarred(members, compression="gz"):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, text in members.items():
            data, member = text if isinstance(text, bytes) else text.encode(), tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


@pytest.fixture
def canvas(grade):
    """The points and the notes of a student who uploaded these in turn."""

    def run(*uploads, pattern="ann_1_{}_{}"):
        members = {pattern.format(998 + n, name): content for n, (name, content) in enumerate(uploads)}
        (row,) = json.loads(grade(members).out)
        return row["points"], " ".join(row["notes"])

    return run


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        (f"{EX01} (1).py", str),
        (f"{EX01}-{UUID}.py", str),
        ("final.py", str),
        ("work.zip", lambda text: zipped({f"week/{FILE}": text})),
    ],
)
def test_the_later_upload_wins_whatever_its_name(canvas, name, pack):
    points, notes = canvas((FILE, WRONG), (name, pack(RIGHT)))
    assert points == 10 and f"ann_1_998_{FILE} was passed over for the later ann_1_999_{name}" in notes
    assert canvas((name, pack(RIGHT)), (FILE, WRONG))[0] == 8


def test_a_later_upload_wins_even_if_it_is_unfinished(canvas):
    unfinished = f"{RIGHT}\ndef cosine_attention(*arguments):\n    raise NotImplementedError"
    assert canvas((FILE, WRONG), (f"{EX01}-1.py", unfinished))[0] == 4


@pytest.mark.parametrize(
    "uploads",
    [
        [(FILE, WRONG), (f"{EX01} (1).py", RIGHT)],
        [(f"{EX01} (9).py", WRONG), (f"{EX01} (10).py", RIGHT)],
        [("work.tar.gz", tarred({FILE: WRONG})), ("work.tar (1).gz", tarred({FILE: RIGHT}))],
        [(FILE, IMPORTING), ("helpers.py", WRONG), ("helpers (1).py", RIGHT)],
    ],
)
def test_in_moodle_the_higher_copy_is_the_later(canvas, uploads):
    points, notes = canvas(*uploads, pattern="Ann_1_assignsubmission_file/{1}")
    assert points == 10 and uploads[-2][0] in notes


@pytest.mark.parametrize("name", [f"helpers-{UUID}.py", "helpers (1)-2.py", "helpers - Copy.py"])
def test_a_later_helper_is_imported_under_its_first_name(canvas, name):
    assert canvas((FILE, IMPORTING), ("helpers-7.py", WRONG), (name, RIGHT)) == (
        10,
        "Passed over: ann_1_999_helpers-7.py.",
    )


def test_one_corrected_file_joins_the_rest_of_an_earlier_archive(canvas):
    assert canvas(("a.zip", zipped({FILE: IMPORTING, "helpers.py": WRONG})), ("helpers.py", RIGHT))[0] == 10
    assert canvas(("a.zip", zipped({FILE: WRONG, "helpers.py": RIGHT})), (FILE, IMPORTING))[0] == 10


def test_an_answer_may_be_in_several_modules_that_are_named_for_it(mark):
    before, found, after = RIGHT.partition("def cosine_attention")
    files = {
        EX01: "from ex01_b import *",
        "ex01_a": before,
        "ex01_b": f"from ex01_a import *\n{found}{after}",
    }
    assert mark(files, 1).points == 10


def test_each_answer_keeps_the_helper_that_is_beside_it(mark, tmp_path):
    for name in EX01, "ex06_layer_norm":
        write_submission(tmp_path / name, {name: IMPORTING, "helpers": SECOND[name]})
    assert mark(tmp_path, 1, 6).points == 20


@pytest.mark.parametrize("blank", ["the starter", "", "# to do\nimport numpy", STUBS], ids=range(4))
def test_a_blank_never_beats_an_answer(exercises, canvas, mark, tmp_path_factory, blank):
    blank = exercises[0].blank if blank == "the starter" else blank
    (write_submission(folder := tmp_path_factory.mktemp("ann"), {EX01: blank}) / FILE).write_text(RIGHT)
    row = mark(folder, 1)
    assert row.points == 10 and f"exercises/{FILE} was passed over, since it is blank." in row.notes
    assert canvas((FILE, RIGHT), (f"{EX01}-1.py", blank))[0] == 10
    assert canvas(("work.zip", zipped({FILE: RIGHT})), (FILE, blank))[0] == 10
    assert canvas((FILE, IMPORTING), ("helpers.py", RIGHT), ("helpers-1.py", blank))[0] == 10


def test_a_starter_that_lacks_only_its_backward_function_is_blank(command, tmp_path):
    given = "def f(x):\n  def backward(dy):\n    # BEGIN SOLUTION\n    return dy\n    # END SOLUTION\n"
    (source := tmp_path / "private").mkdir()
    (source / "ex20_f.py").write_text(f"{given}  return x, backward")
    (source / "ex20_f_checks.py").write_text(
        "from marking.parts import op\nMINUTES = 1\n"
        "PARTS = [*op('f', (1, 1), lambda draw: {'x': draw.array(2)}, 'x')]"
    )
    assert command("export", tmp_path / "pack", "--source", source).status == 0
    uploads = {
        "ann_1_2_ex20_f.py": "def f(x): return x, lambda dy: dy",
        "ann_1_3_ex20_f-1.py": (tmp_path / "pack" / "exercises" / "ex20_f.py").read_bytes(),
    }
    (tmp_path / "class.zip").write_bytes(zipped(uploads))
    assert "ann: 2 of 2" in command("grade", "--class", tmp_path / "class.zip", "--source", source).out


def test_every_starter_is_blank(pack, exams, tmp_path):
    folder = shutil.copytree(pack, tmp_path / "mine")
    for name, text in SECOND.items():
        (folder / f"{name}.py").write_text(text, encoding="utf-8")
    (student,) = students([folder], exams)
    assert sum(note.endswith("since it is blank.") for note in student.submission.notes) == len(SECOND)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (f"test_{FILE}", f"from {EX01} import *\ndef softmax(x): return x\ndef attention(x): return x"),
        ("ex01_scratch.py", "def softmax(x): return x"),
        ("ex01_report.txt", f"This is my code:\n{WRONG}"),
        ("ex02_autograd.py", WRONG),
        (f"{EX01}-1.py", WRONG.encode("utf-16")),
    ],
    ids=range(5),
)
def test_a_later_file_that_is_no_answer_costs_nothing(canvas, name, text):
    points, notes = canvas((FILE, RIGHT), (name, text))
    assert points == 10 and (name in notes) == ("ex01" in name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ann.tar.gz", tarred({f"./exercises/{FILE}": RIGHT})),
        ("ann.tgz", tarred({"inner.zip": zipped({FILE: RIGHT})})),
        ("ann.tar", tarred({FILE: RIGHT, "z.zip": zipped({"photo.png": ""})}, "")),
        ("ann.tar.bz2", tarred({FILE: RIGHT}, "bz2")),
        ("ann.tar.xz", tarred({FILE: RIGHT}, "xz")),
    ],
    ids=range(5),
)
def test_a_tar_file_is_opened(canvas, mark, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    row = mark(tmp_path / name, 1)
    assert (row.name, row.points) == ("ann", 10) and canvas((name, content))[0] == 10


@pytest.mark.parametrize(
    ("name", "content"),
    [("work.rar", b"Rar!\x1a\x07\x01\0"), ("work.7z", b"7z\xbc\xaf"), ("a.tgz", tarred({FILE: RIGHT})[:200])],
    ids=range(3),
)
def test_an_archive_that_cannot_be_opened_is_named_with_the_cure(grade, name, content):
    (row,) = json.loads(grade({f"ann_1_2_{name}": content}).out)
    for note in row["notes"][0], row["exercises"][0]["notes"][0]:
        assert f"{name} cannot be read" in note and "Hand in a zip file" in note


def test_every_other_file_is_named_but_for_those_of_the_pack(pack, mark, tmp_path):
    folder = shutil.copytree(pack, tmp_path / "mine")
    assert mark(folder, 1).notes == []
    (folder / "photos").mkdir()
    for name in "answers.docx", "work.lz4", "exercises/trial.py", *(f"photos/{n}.png" for n in range(30)):
        (folder / name).touch()
    assert mark(folder, 1).notes == [
        "Passed over: answers.docx, work.lz4, exercises/trial.py, 30 files in photos/."
    ]
