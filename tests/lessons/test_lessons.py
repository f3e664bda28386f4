"""Each lesson asserts its own claims, so running it tests them. These add what its text and output say."""

import re

import numpy as np
import pytest

from minitransformer import ops
from tests.helpers import ROOT, python_path
from tests.lessons.running import LESSONS, run_lesson, run_offline

SYLLABUS = (ROOT / "lessons" / "README.md").read_text(encoding="utf-8")
MARKS = dict.fromkeys([1, 2, 13], ()) | {15: pytest.mark.long}  # make test-extras runs the others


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
    paths = python_path(ROOT, ROOT / "lessons")
    assert run_lesson(lesson, tmp_path, environment={"PYTHONPATH": paths}).strip() == "▁Tür √d"


@pytest.mark.parametrize(
    "lesson",
    [
        pytest.param(lesson, id=lesson.stem, marks=MARKS.get(int(lesson.name[:2]), pytest.mark.extras))
        for lesson in LESSONS[:16]  # each later one has a file of tests, which also reads its output
    ],
)
def test_it_runs_anywhere_and_says_where_its_pictures_are(lesson, tmp_path):
    run_offline(int(lesson.name[:2]), tmp_path)


def test_each_later_lesson_has_its_own_tests():
    for lesson in LESSONS[16:]:
        tests = ROOT / "tests" / "lessons" / f"test_{lesson.name[:2]}.py"
        assert f"run_offline({lesson.name[:2]}, " in tests.read_text(encoding="utf-8")


def lines_of_the_course():
    """Prose, comments and code, without the mistakes that the exercises plant."""
    for pattern in ("[0-9]*.py", "exercises/*.py", "answers/*.md"):
        for path in sorted((ROOT / "lessons").glob(pattern)):
            for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
                if "# MISTAKE:" not in line:
                    yield f"{path.name}:{number}", line


def test_softmaxs_gradient_is_right_wherever_the_text_gives_it():
    """With T = S, a sum that has lost its axis still broadcasts, but along the wrong one."""
    scores, dp = np.random.default_rng(0).normal(size=(2, 4, 4))
    p, backward = ops.softmax.raw(scores)
    formulas = {
        place: found[1]
        for place, line in lines_of_the_course()
        if (found := re.search(r"dA = (P \*.*?)(  |`|$)", line))
    }
    assert {place[:2] for place in formulas} >= {"03", "18"}
    for place, formula in formulas.items():
        np.testing.assert_allclose(eval(formula, {"P": p, "dP": dp}), backward(dp)[0], err_msg=place)


def test_no_row_is_combined_with_a_total_that_has_lost_its_axis():
    """As in x - x.max(axis=-1), or x / np.sum(x, axis=1)."""
    operand, total = r"(\([^()]*\)|[\w.]+)", r"\.(sum|mean|max|min|var|std|reduce|norm)"
    slip = re.compile(rf"[-+*/]=? ([\w.]+\()?{operand}{total}\((\w+, )?(axis=)?-?1\)(?!\[)")
    for example in ("dP - (dP * P).sum(axis=-1))", "x /= np.sum(x, axis=1)", "c / np.sqrt(x.var(-1) + 1)"):
        assert slip.search(example)
    assert [place for place, line in lines_of_the_course() if slip.search(line)] == []
