"""What the site's builder works out from the lessons' text: answers, imports, links and exercises."""

import pytest
from marking.export import without_checks
from marking.source import read_exercises
from publishing import answers, archive, pack
from publishing.imports import sources_of
from publishing.mentions import with_links

from tests.helpers import ROOT
from tests.lessons.running import LESSONS

QUESTIONS = "1. Not this list.\n\n## Things to try\n\nFirst:\n\n1. Why?\n   Say.\n2. How?"


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_every_question_has_one_answer(lesson):
    closing = lesson.read_text(encoding="utf-8").partition(answers.HEADING)[2].replace("\n# ", "\n")
    text = (ROOT / "lessons" / "answers" / f"{lesson.name[:2]}.md").read_text(encoding="utf-8")
    asked, answered = ([number for number, _ in answers.ITEM.findall(each)] for each in (closing, text))
    assert asked and asked == answered
    # A line that is not indented under its number would be lost.
    assert answers.ITEM.sub("", text).strip() == f"# Lesson {int(lesson.name[:2])}: answers"


@pytest.fixture
def answered(tmp_path, monkeypatch):
    def answered(text):
        (tmp_path / "answers" / "99.md").write_text(text)
        return answers.with_answers(QUESTIONS, tmp_path / "99_new.py")

    (tmp_path / "answers").mkdir()
    monkeypatch.setattr(answers, "LESSONS", tmp_path)
    return answered


def test_an_answer_goes_under_its_question_with_its_code(answered):
    text = answered("# Lesson 99: answers\n\n1. So:\n\n       x = 1\n2. Thus.\n")
    fold = "\n\n   <details><summary>Answer</summary>\n\n   {}\n\n   </details>\n".format
    first, second = fold("So:\n\n       x = 1"), fold("Thus.")
    assert text == QUESTIONS.replace("Say.", f"Say.{first}") + second


def test_answers_that_may_belong_to_other_questions_are_left_out(answered, capsys):
    assert answered("1. Thus.\n") == QUESTIONS
    assert "2 questions and 1 answers" in capsys.readouterr().err


@pytest.fixture
def lesson(tmp_path):
    code = (
        "import numpy as np\nfrom autograd import op\nfrom minitransformer import Config, ops\nops.to_heads"
    )
    (tmp_path / "99_new.py").write_text(code)
    return tmp_path / "99_new.py"


def test_an_import_leads_to_the_file_that_defines_it(lesson):
    expected = ["autograd/ops.py", "minitransformer/model/config.py", "minitransformer/ops/heads.py"]
    assert sources_of(lesson) == [ROOT / name for name in expected]


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("tape.py", "autograd/tape.py"),
        ("training/loop.py", "minitransformer/training/loop.py"),
        ("minitransformer/ops", "minitransformer/ops/__init__.py"),
        ("docs/gpu.md", "docs/gpu.md"),
    ],
)
def test_a_named_file_becomes_a_link(lesson, name, target):
    assert with_links(f"See `{name}`.", lesson) == f"See [`{name}`](../{target})."


def test_nothing_else_does(lesson):
    text = (
        "`beam.py`, `autograd`, `runs/a`, `lessons/exercises/ex01_attention.py`, [`tape.py`](a.md)\n\n"
        "    # see `tape.py`\n\n```\n`tape.py`\n```"
    )
    assert with_links(text, lesson) == text


def test_the_sites_pack_knows_every_exercise_and_lacks_nothing_that_export_writes():
    exercises = read_exercises()
    assert pack.shipped() == [exercise.name for exercise in exercises]
    written = {ROOT / "lessons" / name for name in without_checks(exercises) if name.startswith("marking/")}
    commands = {ROOT / "lessons" / "marking" / f"{name}.py" for name in pack.COMMANDS}
    assert written <= archive.with_all_they_use(commands | {exercise.checks for exercise in exercises})
