"""`export` and `grade` as an instructor uses them, and the pack as a student does."""

import ast
import csv
import gzip
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from marking.source import read_exercises

from benchmarks.grading import write_submission
from tests.coursework.helpers import ANSWERS, EX01, RIGHT, SECOND, changed, notebook
from tests.helpers import ROOT, contents, python_path

EXTRAS = ["IPython", "jupytext", "landlock", "nbformat", "pyseccomp", "pytest", "sphinx", "torch"]
NO_EXTRAS = f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))"


def run_plainly(script, *arguments, folder, typed=None):
    """With none of the extras, and redirected under a legacy code page."""
    (folder / "site").mkdir(exist_ok=True)
    (folder / "site" / "sitecustomize.py").write_text(NO_EXTRAS)
    settings = {
        "PYTHONPATH": python_path(folder / "site", ROOT),
        "PYTHONIOENCODING": "cp1252",
    }
    command = [sys.executable, script, *map(str, arguments)]
    return subprocess.run(
        command,
        input=typed,
        cwd=folder,
        env=os.environ | settings,
        capture_output=True,
        encoding="latin-1",
        timeout=900,
    )


@pytest.fixture
def source(tmp_path):
    """The private exercise that the guide shows."""
    guide = (ROOT / "docs" / "instructors.md").read_text(encoding="utf-8")
    (tmp_path / "private").mkdir()
    for name, text in re.findall(r"`private/(\w+\.py)`[^`]*:\n\n```python\n(.*?)```", guide, re.S):
        (tmp_path / "private" / name).write_text(text, encoding="utf-8")
    return tmp_path / "private"


def test_the_pack_holds_no_line_of_a_solution(pack, exercises):
    def statements(text):
        kinds = ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr
        return {ast.unparse(node) for node in ast.walk(ast.parse(text)) if isinstance(node, kinds)}

    files = {
        name: gzip.decompress(data) if name.endswith(".gz") else data for name, data in contents(pack).items()
    }
    everything = b"\n".join(files.values()).decode()
    code = set().union(*(statements(data) for name, data in files.items() if name.endswith(".py")))
    for exercise in exercises:
        answers = {
            line for line in statements(exercise.solved) - statements(exercise.blank) if len(line) > 20
        }
        assert len(answers) > 3 and not answers & code and not any(line in everything for line in answers)
        for function in ast.walk(ast.parse(exercise.blank)):  # a helper left outside the markers would show
            if isinstance(function, ast.FunctionDef) and function.name not in ("__init__", "record"):
                assert "NotImplementedError" in ast.unparse(function)
    assert not re.search("SOLUTION|MISTAKE", everything)


def test_a_blank_file_imports_and_states_its_terms(pack, exercises):
    for exercise in exercises:
        text = (pack / "exercises" / f"{exercise.name}.py").read_text(encoding="utf-8")
        exec(text, names := {})
        assert all(names[part.function].__doc__ for part in exercise.parts)
        assert (
            f"# {sum(part.points for part in exercise.parts)} points, in about {exercise.minutes} minutes"
            in text
        )


def test_a_student_checks_their_work_on_a_plain_install(pack, tmp_path):
    folder = shutil.copytree(pack, tmp_path / "mine")
    (folder / "exercises" / f"{EX01}.py").write_text(changed(SECOND[EX01], " / math.sqrt(len(a))", ""))
    shutil.copy(ANSWERS / "ex13_all_reduce.py", folder / "exercises")
    done = run_plainly(folder / "check.py", 1, "exercises/ex13_all_reduce.py", folder=tmp_path)
    assert (done.returncode, done.stderr) == (1, "") and done.stdout.endswith("\n18 of 20 points\n")
    assert "Smallest failing input" in done.stdout and "Hint: The scores are not divided" in done.stdout


def test_what_a_student_prints_keeps_its_letters_under_any_code_page(pack, tmp_path):
    folder = shutil.copytree(pack, tmp_path / "mine")
    (folder / "exercises" / f"{EX01}.py").write_text("def softmax(x): print('α→ü')", encoding="utf-8")
    assert "α→ü".encode() in run_plainly(folder / "check.py", 1, folder=tmp_path).stdout.encode("latin-1")


def test_a_marker_without_the_extra_gets_the_cure_and_nothing_runs(tmp_path):
    write_submission(tmp_path / "ann", {EX01: f"open({str(tmp_path / 'ran')!r}, 'w')"})
    done = run_plainly(ROOT / "lessons" / "course.py", "grade", "ann", "--lessons", 1, folder=tmp_path)
    assert done.returncode == 1  # on 3, the script for Gradescope would go on unconfined
    assert 'pip install -e ".[grading]"' in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "ran").exists()


def test_without_ipython_a_student_can_check_a_notebook_but_nobody_can_mark_it(pack, tmp_path):
    folder = shutil.copytree(pack, tmp_path / "mine")
    (folder / "exercises" / "ex01.ipynb").write_text(notebook("!ls", RIGHT))
    done = run_plainly(folder / "check.py", 1, folder=tmp_path)
    assert done.returncode == 0 and "a command that needs `pip install ipython`" in done.stdout
    flags = "--lessons", 1, "--unconfined"
    done = run_plainly(ROOT / "lessons" / "course.py", "grade", folder, *flags, folder=tmp_path)
    assert (done.returncode, done.stdout) == (1, "") and 'pip install -e ".[grading]"' in done.stderr


def test_the_reward_trains_with_the_ops_that_pass(pack, solved, tmp_path, monkeypatch):
    from minitransformer import train
    from minitransformer.data import prepare_named, toy

    folder = shutil.copytree(pack, tmp_path / "mine")
    for name, text in (solved | {"ex05_embeddings_and_positions": ""}).items():
        (folder / "exercises" / f"{name}.py").write_text(text, encoding="utf-8")
    monkeypatch.setattr(toy, "SIZES", {"train": 500, "valid": 4, "test": 4})
    script = folder / "train.py"
    script.write_text(f"from minitransformer.data import toy\ntoy.SIZES = {toy.SIZES}\n{script.read_text()}")
    done = run_plainly(script, "--steps", 4, "--out", "run", folder=tmp_path)
    assert done.returncode == 0 and "embedding does not pass yet" in done.stderr, done.stderr
    assert (
        "your linear, masked_attention, layer_norm, dropout, feed_forward, smoothed_loss, adam_step."
        in done.stdout
    )

    train(
        prepare_named("toy", tmp_path / "data"),
        tmp_path / "own",
        preset="toy",
        steps=4,
        threads=1,
        progress=False,
    )
    ours, theirs = (
        [line["loss"] for line in map(json.loads, (tmp_path / run / "log.jsonl").open()) if "loss" in line]
        for run in ("run", "own")
    )
    assert len(ours) == 4 and ours == pytest.approx(theirs, abs=1e-4)


@pytest.mark.extras
def test_a_private_exercise_on_a_plain_install(source, command, tmp_path):
    course = ROOT / "lessons" / "course.py"
    for path in source.iterdir():
        text = "# coding: cp1252\n# Müller\n" + path.read_text(encoding="utf-8")
        path.write_text(text, encoding="cp1252", newline="\r\n")
    assert run_plainly(course, "export", "blank", "--source", source, folder=tmp_path).returncode == 0
    assert command("export", tmp_path / "solved", "--source", source, "--solutions").status == 0
    flags = "--source", source, "--json", "--unconfined"
    done = run_plainly(course, "grade", "solved", "blank", *flags, folder=tmp_path)
    assert [(row["points"], row["max_points"]) for row in json.loads(done.stdout)] == [(3, 3), (0, 3)]
    assert "[2/2] blank: 0 of 3" in done.stderr
    assert b"np.exp" not in b"".join(contents(tmp_path / "blank").values())
    assert sorted(os.listdir(tmp_path)) == ["blank", "private", "site", "solved"]


@pytest.mark.parametrize(
    ("suffix", "old", "new", "said"),
    [
        ("", "        # END SOLUTION\n", "", "has no # END SOLUTION"),
        ("", "    # BEGIN SOLUTION: compute y\n", "", "is out of place"),
        ("", "(dy * (s +", "(dy * (2 * s +", "the solution fails 'silu: backward'. dx["),
        ("", "y = x * s", "y = x * z", "NameError"),
        ("_checks", '"silu"', '"swish"', "has no such function"),
        ("_checks", "MINUTES", "HOURS", "must set MINUTES"),
    ],
)
def test_a_faulty_private_exercise_is_refused(source, command, tmp_path, suffix, old, new, said):
    path = source / f"ex07_silu{suffix}.py"
    path.write_text(changed(path.read_text(encoding="utf-8"), old, new), encoding="utf-8")
    done = command("export", tmp_path / "pack", "--source", source)
    assert done.status == 1 and said in done.err and not (tmp_path / "pack").exists()


def test_a_known_mistake_is_caught_however_rarely_it_shows(source, command, tmp_path):
    path, rare = source / "ex07_silu.py", "y = x * s * (x.flat[0] != 1.7 or x.shape != (2, 3))"
    right = path.read_text(encoding="utf-8")
    write_submission(tmp_path / "ann", {path.stem: re.sub("#.*", "", changed(right, "y = x * s", rare))})
    for mistake, shows in (rare, True), ("y = s * x", False):
        path.write_text(changed(right, "y = x * s\n", f"y = x * s\n# MISTAKE: {mistake}\n# HINT: Oh.\n"))
        done = command("grade", tmp_path / "ann", "--source", source, "--json")
        assert (json.loads(done.out)[0]["points"] < 3) == shows
        assert ("no input shows this mistake" in done.err) != shows


def test_outputs_that_were_edited_are_kept(command, tmp_path):
    out = tmp_path / "out"
    flags = "--csv", out / "marks.csv", "--gradescope", out / "results.json", "--feedback", out
    arguments = "grade", write_submission(tmp_path / "ann", {}), "--lessons", 1, *flags
    assert command(*arguments).status == command(*arguments).status == 0
    first = contents(out)
    assert sorted(first) == ["ann.txt", "marks.csv", "results.json"]
    for name in first:
        (out / name).write_text("by hand")
    assert "is kept as marks.older-1.csv" in command(*arguments).err
    assert contents(out) == first | {name.replace(".", ".older-1."): b"by hand" for name in first}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("grade ann --csv ann/notes.csv", "is an input"),
        ("grade ann --feedback ann/new/feedback", "is an input"),
        ("grade ann ann/notes.csv --csv ann/../ann/notes.csv", "is an input"),
        ("grade ann --source private --gradescope private/results.json", "is an input"),
        ("export private/pack --source private", "is an input"),
        ("grade ann --csv out/ann.txt --feedback out", "two outputs"),
        ("grade ann --csv a.csv --csv b.csv", "given twice"),
        ("export pack --lessons 1 --lessons 2", "given twice"),
    ],
)
def test_an_output_in_the_wrong_place_changes_nothing(
    source, command, tmp_path, monkeypatch, arguments, said
):
    monkeypatch.chdir(tmp_path)
    (write_submission(tmp_path / "ann", {}) / "notes.csv").write_text("mine")
    before = contents(tmp_path), sorted(tmp_path.rglob("*"))
    done = command(*arguments.split())
    assert done.status and said in done.err and (contents(tmp_path), sorted(tmp_path.rglob("*"))) == before


def test_export_takes_some_lessons_and_never_overwrites(command, tmp_path):
    assert [exercise.name[:4] for exercise in read_exercises(lessons="10-13, 1")] == [
        "ex01",
        "ex10",
        "ex10",
        "ex11",
        "ex13",
    ]
    assert command("export", tmp_path, "--lessons", 1).status == 0
    assert os.listdir(tmp_path / "exercises") == [f"{EX01}.py"]
    (tmp_path / "exercises" / f"{EX01}.py").write_text("my work")
    before, done = contents(tmp_path), command("export", tmp_path, "--solutions")
    assert done.status == 1 and "already exists" in done.err and contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--lessons", "12"], "choose from 1, 2,"),
        (["--lessons", "one"], "like 3, 1-4"),
        (["nobody"], "there is no nobody"),
        ([ANSWERS, "--gradescope", "results.json"], "one submission"),
        (["--csv", "ann.zip"], "looks like a submission"),
        (["--source", "nowhere"], "holds no exercise"),
        (["--seconds", "0"], "above 0"),
    ],
)
def test_bad_arguments_get_one_line(command, arguments, said):
    done = command("grade", ANSWERS, *arguments)
    assert done.status == 1 and said in done.err and done.err.count("\n") == 1


def test_a_class_in_any_order(command, tmp_path):
    texts = SECOND[EX01], changed(SECOND[EX01], "axis=-1", "axis=0"), "", "def ("
    names = "=1+1", "Mu\u0308ller, Jürgen", "monday/sam", "tuesday/sam"
    paths = [write_submission(tmp_path / name, {EX01: text}) for name, text in zip(names, texts, strict=True)]
    flags = "--lessons", 1, "--seed", 7, "--json"
    outputs = "--csv", tmp_path / "marks.csv", "--feedback", tmp_path / "feedback"
    rows = json.loads(command("grade", *paths, *flags, *outputs).out)
    assert rows == json.loads(command("grade", *paths[::-1], *flags, "--jobs", 1).out)[::-1]
    assert [(row["points"], row["max_points"]) for row in rows] == [(10, 10), (8, 10), (0, 10), (0, 10)]

    table = (tmp_path / "marks.csv").read_bytes()
    assert table.startswith(b'\xef\xbb\xbf"name","points","max_points","ex01_attention"')
    cells = list(csv.reader(table.decode("utf-8-sig").splitlines()))
    assert [row[:2] for row in cells[1:]] == [
        ["'=1+1", "10"], ["Müller, Jürgen", "8"], ["monday/sam", "0"], ["tuesday/sam", "0"],
    ]  # fmt: skip
    assert "SyntaxError" in cells[4][cells[0].index("notes")]
    feedback = contents(tmp_path / "feedback")
    assert len(feedback) == 4 and b"Hint: Softmax runs over the wrong axis" in feedback["Müller, Jürgen.txt"]


def test_a_pattern_a_repeated_name_and_an_exercise_that_nobody_has(command, tmp_path):
    for name in ("007", "sam"):
        (tmp_path / name).mkdir()
    done = command("grade", tmp_path / "*", tmp_path / "sam", "--lessons", 1, "--csv", tmp_path / "marks.csv")
    names = [row[0] for row in csv.reader((tmp_path / "marks.csv").read_text("utf-8").splitlines()[1:])]
    assert [name.rpartition("/")[2] for name in names] == ["'007", "sam", "sam (2)"]
    assert f"warning: no submission has {EX01}. --lessons" in done.err


def test_gradescope(command, tmp_path):
    write_submission(tmp_path / "submission", {EX01: changed(SECOND[EX01], "axis=-1", "axis=0")})
    path = tmp_path / "results" / "results.json"
    assert command("grade", tmp_path / "submission", "--lessons", 1, "--gradescope", path).status == 0
    results = json.loads(path.read_text())
    assert results["score"] == sum(test["score"] for test in results["tests"]) == 8
    failed, passed, _ = results["tests"]
    assert set(failed) == {"name", "number", "score", "max_score", "status", "output"}
    assert (failed["status"], failed["max_score"], passed["status"]) == ("failed", 2, "passed")
    assert "Hint: Softmax runs" in failed["output"]


def test_the_guides_plan_has_every_exercises_points_and_time(exercises):
    guide = (ROOT / "docs" / "instructors.md").read_text(encoding="utf-8")
    for exercise in exercises:
        points = sum(part.points for part in exercise.parts)
        assert re.search(rf"`{exercise.name}`.*\| {points} \| {exercise.minutes} min \|\n", guide)
