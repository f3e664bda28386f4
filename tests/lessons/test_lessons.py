"""Each lesson asserts its own claims, so running it tests them. These add what its text and output say."""

import ast
import itertools
import os
import re
from pydoc_data.topics import topics

import numpy as np
import pytest

import minitransformer
from autograd import no_grad
from minitransformer import ops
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


def printed(output, label):
    return re.search(rf"^ *{label}: +(.*?)\s*$", output, re.M)[1]


def the_language_model_writes_like_the_manual(output):
    by_counting, ours = map(int, re.findall(r"\d+", printed(output, "Perplexity on unseen text")))
    assert ours < by_counting / 4
    manual = " ".join(" ".join(topics.values()).split())
    greedy, drawn, wild = (printed(output, way).split() for way in ("greedy", "0.8, top 20", "1.5, all"))

    def share_in_manual(words):
        return np.mean([f" {first} {second} " in manual for first, second in itertools.pairwise(words)])

    assert max(map(greedy.count, greedy)) < len(greedy) / 2  # not "the the the"
    assert len(set(greedy)) / len(greedy) < len(set(drawn)) / len(drawn)  # but it goes round in circles
    assert share_in_manual(greedy + drawn) > max(0.5, share_in_manual(wild))


def the_tiny_t5_needs_its_positions_and_learns_the_style(output):
    assert printed(output, "With the table") == "Der Hund sieht den alten Mann. Der alte Mann sieht den Hund."
    first, second = printed(output, "Without the table").split(". ")
    assert f"{first}." == second
    wanted = printed(output, "should be")
    assert wanted.islower() and wanted.endswith("!")
    assert output.splitlines().count(wanted) == 2  # in full, and with adapters


PRINTED_CLAIMS = {
    "17_language_model": the_language_model_writes_like_the_manual,
    "19_fine_tuning": the_tiny_t5_needs_its_positions_and_learns_the_style,
}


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
    if lesson.stem in PRINTED_CLAIMS:
        PRINTED_CLAIMS[lesson.stem](output)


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


@pytest.mark.long
def test_the_answer_about_gpt2s_stream_gives_what_the_lesson_measures():
    lesson = ast.parse((ROOT / "lessons" / "17_language_model.py").read_text(encoding="utf-8"))
    forward = next(node for node in lesson.body if getattr(node, "name", "") == "forward")
    exec(f"from __future__ import annotations\n{ast.unparse(forward)}", names := {"np": np, "ops": ops})
    gpt2 = minitransformer.load("openai-community/gpt2")
    ids = [gpt2.vocabulary.symbols.end, *gpt2.vocabulary.encode(topics["assignment"])]
    answer = " ".join((ROOT / "lessons" / "answers" / "17.md").read_text(encoding="utf-8").split())
    for count, claim in [
        (9, "{} to {} for 9 tokens"),
        (127, "{} to {} for 127"),
        (1, "the first has {} to {}"),
    ]:
        with no_grad():
            sizes = names["forward"](gpt2.model.weights, ids[:count], 12)[1][2:-1]
        assert claim.format(round(min(sizes)), round(max(sizes))) in answer
