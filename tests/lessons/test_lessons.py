"""Each lesson asserts its own claims, so running it tests them."""

import os
import re

import pytest

from tests.helpers import ROOT
from tests.lessons.running import LESSONS, run_lesson, saved_pictures

SYLLABUS = (ROOT / "lessons" / "README.md").read_text(encoding="utf-8")
QUICK = [1, 2, 13]  # make test runs these, and make test-extras the others


def test_the_lessons_are_numbered_without_a_gap():
    assert [int(lesson.name[:2]) for lesson in LESSONS] == list(range(1, max(11, len(LESSONS)) + 1))


def test_the_syllabus_lists_every_lesson_in_order():
    rows = re.findall(r"^\| \[\d+\. [^]]+\]\((.*?)\) \|", SYLLABUS, re.M)
    assert rows == [lesson.name for lesson in LESSONS]


def test_the_syllabus_links_to_files_that_exist():
    targets = re.findall(r"\]\(([^:#)]+)[#)]", SYLLABUS)
    assert len(targets) > len(LESSONS)
    assert [target for target in targets if not (ROOT / "lessons" / target).is_file()] == []


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_it_opens_with_its_aims_and_closes_with_things_to_try(lesson):
    text = lesson.read_text(encoding="utf-8")
    opening, closing = text.split("# %%")[1], text.split("# %%")[-1]
    assert f"# # {int(lesson.name[:2])}. " in opening
    assert "**You will learn**" in opening and "**In the paper:**" in opening
    assert "## Things to try" in closing


def test_redirected_output_keeps_the_letters_that_a_code_page_lacks(tmp_path):
    (lesson := tmp_path / "lesson.py").write_text("import kit; print('▁Tür √d')", encoding="utf-8")
    paths = os.pathsep.join([str(ROOT), str(ROOT / "lessons")])
    assert run_lesson(lesson, tmp_path, environment={"PYTHONPATH": paths}).strip() == "▁Tür √d"


@pytest.mark.parametrize(
    "lesson",
    [
        pytest.param(
            lesson, id=lesson.stem, marks=[] if int(lesson.name[:2]) in QUICK else pytest.mark.extras
        )
        for lesson in LESSONS
    ],
)
def test_it_runs_anywhere_and_says_where_its_pictures_are(lesson, tmp_path):
    output = run_lesson(lesson, tmp_path)
    assert "checked: " in output
    pictures = saved_pictures(output)
    assert pictures and sorted(pictures) == sorted((tmp_path / "pictures").resolve().iterdir())
    assert all(path.name.startswith(lesson.name[:3]) and path.stat().st_size > 2000 for path in pictures)
