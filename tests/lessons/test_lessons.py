"""Each lesson asserts its own claims, so running it tests them."""

import pytest

from tests.lessons.running import LESSONS, run_lesson, saved_pictures

each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def test_the_lessons_are_numbered_without_a_gap():
    assert [int(lesson.name[:2]) for lesson in LESSONS] == list(range(1, max(11, len(LESSONS)) + 1))


@each_lesson
def test_it_opens_with_its_aims_and_closes_with_things_to_try(lesson):
    text = lesson.read_text(encoding="utf-8")
    opening, closing = text.split("# %%")[1], text.split("# %%")[-1]
    assert f"# # {int(lesson.name[:2])}. " in opening
    assert "**You will learn**" in opening and "**In the paper:**" in opening
    assert "## Things to try" in closing


@each_lesson
def test_it_runs_anywhere_and_says_where_its_pictures_are(lesson, tmp_path):
    output = run_lesson(lesson, tmp_path)
    assert "checked: " in output
    pictures = saved_pictures(output)
    assert pictures and sorted(pictures) == sorted((tmp_path / "pictures").resolve().iterdir())
    assert all(path.name.startswith(lesson.name[:3]) and path.stat().st_size > 2000 for path in pictures)
