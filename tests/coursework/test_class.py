"""From Canvas's and Moodle's bulk downloads to the files that they import."""

import csv
import json
import re
import zipfile
from datetime import UTC, datetime

import pytest
from marking.gradebooks import zipped

from tests.coursework.helpers import EX01, FILE, RIGHT, WRONG
from tests.helpers import contents

CANVAS = {
    f"doejane_101_9001_{FILE}": RIGHT,
    f"doejane_LATE_102_9002_{EX01}-2.py": "from mine import *",
    "doejane_LATE_102_9003_mine-1.py": WRONG,
    "王伟_103_9004_2027_1_week.zip": zipped({f"pack/exercises/{FILE}": RIGHT}),
    f"van_dam_104_999_{FILE}": RIGHT,
    f"van_dam_104_1000_{EX01}-1.py": WRONG,
    "team2_LATE_105_9005_Untitled3.py": RIGHT,
    "roeann_106_text.html": "<p>I will send it tomorrow</p>",
    "notes.txt": "",
}
MOODLE = {
    f"Jane Doe_11_assignsubmission_file/{FILE}": RIGHT,
    "Jane Doe_11_assignsubmission_onlinetext/onlinetext.html": "",
    "Иван Петров_12_assignsubmission_file_/work.zip": zipped({FILE: WRONG}),
    "Иван Петров_12_assignsubmission_file_/photos.zip": "damaged",
    f"=Mu\u0308ller, J_13_assignsubmission_file_{FILE}": RIGHT,
    f"__MACOSX/Jane Doe_11_assignsubmission_file/._{FILE}": "",
}


def summary(done):
    rows = sorted(json.loads(done.out), key=lambda row: row["student_id"])
    return [(row["student_id"], row["name"], row["late"], row["points"]) for row in rows]


def cells(path):
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))


def test_canvas(grade, tmp_path):
    done = grade(CANVAS, "--csv", "marks.csv", "--spreadsheet", "all.csv")
    assert summary(done) == [
        ("101", "doejane (101)", False, 10), ("102", "doejane (102)", True, 8), ("103", "王伟", False, 10),
        ("104", "van_dam", False, 8), ("105", "team2", True, 10), ("106", "roeann", False, 0),
    ]  # fmt: skip
    assert "notes.txt is named for no student" in done.err and "passed over for the later" in done.out
    assert (tmp_path / "marks.csv").read_bytes().startswith(b"\xef\xbb\xbfStudent,")
    assert cells(tmp_path / "marks.csv")[:3] == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "minitransformer ex01"],
        ["Points Possible", "", "", "", "", "10"],
        ["doejane (101)", "101", "", "", "", "10"],
    ]
    header, _, second, *_ = cells(tmp_path / "all.csv")
    assert (header[-3:], second[-3:-1]) == (["student_id", "late", "similar_to"], ["102", "yes"])


def test_moodle_zipped_or_unpacked(grade, command, tmp_path):
    done = grade(MOODLE, "--csv", "marks.csv", "--feedback", "feedback.zip")
    expected = [("11", "Jane Doe", None, 10), ("12", "Иван Петров", None, 8), ("13", "=Müller, J", None, 10)]
    assert summary(done) == expected and "photos.zip cannot be read" in done.out
    header, first, *_ = cells(tmp_path / "marks.csv")
    assert header == ["Identifier", "Full name", "Grade", "Maximum Grade", "Last modified (grade)"]
    assert first[:4] == ["Participant 13", "'=Müller, J", "10", "10"]
    with zipfile.ZipFile(tmp_path / "feedback.zip") as archive:
        letters = {name: archive.read(name) for name in archive.namelist()}
    assert b"wrong axis" in letters["Иван Петров_12_assignsubmission_file_feedback.txt"]
    assert all(text.count(b"Jane") == ("Jane" in name) for name, text in letters.items())

    zipfile.ZipFile(tmp_path / "class.zip").extractall(tmp_path / "unpacked" / "week 1")
    done = command("grade", "--class", "unpacked", "--lessons", 1, "--json", "--feedback", "letters")
    assert summary(done) == expected and contents(tmp_path / "letters").keys() == letters.keys()


def test_moodle_imports_a_regrade(grade, tmp_path):
    """It skips a row whose date is over a minute older than the grade that it has, or is no date."""
    graded, path = datetime.now(UTC).replace(microsecond=0), tmp_path / "marks.csv"
    grade(MOODLE, "--csv", path)
    dates = [datetime.fromisoformat(row[-1]) for row in cells(path)[1:]]
    assert len(dates) == 3 and all(graded <= date <= datetime.now(UTC) for date in dates)

    path.write_bytes(re.sub(rb",\d{4}-", b",2020-", path.read_bytes()))
    grade(MOODLE, "--csv", path)  # a new date is no reason to keep the older file
    assert b",2020-" not in path.read_bytes() and sorted(contents(tmp_path)) == ["class.zip", "marks.csv"]


def test_names_in_utf8_that_the_zip_does_not_declare(grade):
    content = zipped({f"xxxxxx_7_8_{FILE}": RIGHT}).replace(b"xxxxxx", "王伟".encode())
    assert summary(grade(content)) == [("7", "王伟", False, 10)]


def test_an_anonymous_assignment_is_marked_but_has_no_gradebook(grade):
    members = {f"LATE_anon_12345_8_{FILE}": RIGHT}
    assert summary(grade(members)) == [("anon_12345", "anon_12345", True, 10)]
    assert "use --spreadsheet" in grade(members, "--csv", "marks.csv").err


@pytest.mark.parametrize(
    ("members", "flags", "said"),
    [
        ({f"ann/{FILE}": RIGHT}, [], "not one bulk download"),
        (CANVAS | MOODLE, [], "not one bulk download"),
        (b"<html>Please log in", [], "download it again"),
        (MOODLE, ["--feedback", "class.zip"], "is an input"),
        (MOODLE, ["--", "class.zip"], "either name each"),
    ],
)
def test_a_wrong_download_or_output_is_refused(grade, tmp_path, members, flags, said):
    done = grade(members, *flags)
    assert done.status == 1 and said in done.err and list(contents(tmp_path)) == ["class.zip"]


def test_numbered_uploads_may_be_parts_or_attempts(grade):
    parts = {"ann_1_5_part-1.zip": zipped({FILE: RIGHT}), "ann_1_6_part-2.zip": zipped({"notes.txt": ""})}
    attempts = {"bob_2_7_hw.zip": zipped({FILE: RIGHT}), "bob_2_8_hw-1.zip": zipped({FILE: WRONG})}
    assert [points for *_, points in summary(grade(parts | attempts))] == [10, 8]
