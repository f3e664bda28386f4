import json
import math
import shutil
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest

import minitransformer
from minitransformer.data import prepare_files
from minitransformer.experiments import ablate, ablation, ablation_report, format_ablation
from minitransformer.experiments.study import Study
from minitransformer.runs import run_folder
from tests.helpers import (
    PROGRAM,
    ROOT,
    SMALL,
    contents,
    edit_json,
    posix_only,
    read_log,
    set_flags,
    toy_pairs,
    weights_of,
    write_sides,
)

SETTINGS = SMALL | {"d_model": 32, "warmup": 30, "batch_tokens": 200, "valid_every": 70, "save_every": 10}
FLAGS = ["--preset", "tiny", *set_flags(SETTINGS), "--steps", 70, "--threads", 1]
RUNS = ["baseline-seed-0", "baseline-seed-1", "E-positions-learned-seed-0"]
FIXTURES = sorted((ROOT / "tests" / "experiments" / "fixtures").glob("format-*"))


def run_small(corpus, out, settings=SETTINGS, **options):
    defaults = {"rows": "E", "seeds": 2, "steps": 70, "threads": 1, "progress": False}
    return ablate(corpus, out, settings, **defaults | options)


@pytest.fixture(scope="module")
def finished(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("ablation") / "größe 1"
    run_small(corpus, out)
    return out


@pytest.fixture
def copy(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(ablation, "write_picture", lambda *_: None)  # it takes a second
    return shutil.copytree(finished, tmp_path / "copy")


def test_each_run_is_trained_for_the_same_steps_and_scored_on_valid(finished, corpus, cli):
    results = Study.load(finished).results
    assert [f"{result.row}-seed-{result.seed}" for result in results] == RUNS
    assert len({result.perplexity for result in results}) == 3
    for name, result in zip(RUNS, results, strict=True):
        run = finished / "runs" / name
        assert read_log(run)[-1]["step"] == 70
        assert result.perplexity == pytest.approx(read_log(run)[-1]["valid_perplexity"], rel=1e-4)
        assert result.parameters == minitransformer.load(run).model.weights.data.size
        assert not (run / "checkpoints").exists()
    scored = json.loads(cli("evaluate", run, corpus.folder, "--split", "valid", "--json").out)
    assert result.bleu == scored["bleu"] > 0
    texts = run / "valid.txt", corpus.folder / "valid.target.txt"
    paired = json.loads(cli("score", *texts, "--against", run.parent / RUNS[0] / "valid.txt", "--json").out)
    assert (result.chrf, result.p_value) == (paired["chrf"], paired["p_value"])
    assert (finished / "table3.png").stat().st_size > 20_000


def test_the_command_prints_the_table_and_repeats_nothing(copy, corpus, cli):
    before = contents(copy)
    done = cli("ablate", corpus.folder, "--out", copy, "--rows", "E")
    assert done.status == 0 and contents(copy) == before
    assert done.out == (copy / "table3.md").read_text(encoding="utf-8")
    learned = Study.load(copy).results[-1]
    cells = [cell.strip(" *") for cell in done.out.splitlines()[3].split("|")[1:-1]]
    ours = [f"{learned.perplexity:.2f}", f"{learned.bleu:.2f}", f"{learned.p_value['bleu']:.3f}"]
    ours += [f"{learned.chrf:.2f}", f"{learned.parameters:,}"]
    assert cells == ["E", "positions learned", *ours, "positions learned", "4.92", "25.7", ""]


def test_more_rows_and_seeds_join_a_folder(copy, corpus, caplog):
    study = run_small(corpus, copy, SETTINGS | {"save_every": 7}, rows="A-heads-1", row_seeds=2)
    assert [(result.row, result.seed) for result in study.results[3:]] == [("A-heads-1", 0), ("A-heads-1", 1)]
    assert "positions learned" in format_ablation(study) and "several seeds" in format_ablation(study)
    assert "the baseline's heads changed" in caplog.text


def test_a_row_that_fails_does_not_stop_the_rest_and_is_tried_again(corpus, tmp_path, cli, monkeypatch):
    flags = corpus.folder, "--out", tmp_path, *set_flags(SMALL | {"d_model": 24}), "--steps", 2
    done = cli("ablate", *flags, "--rows", "A-heads-16,B-d_k-8")
    assert done.status == 1 and done.err.splitlines()[-1].startswith("error: A-heads-16-seed-0 failed")
    assert "| failed " in done.out and "heads=16 does not divide d_model=24" in done.out
    assert done.err.count("ends inside the warm-up") == 1
    assert [result.row for result in Study.load(tmp_path).results] == ["baseline", "B-d_k-8"]

    monkeypatch.setattr(ablation, "write_picture", lambda *_: None)
    with monkeypatch.context() as patch:
        patch.setattr(ablation, "_validate", lambda *_: math.exp(1000))
        assert "OverflowError" in cli("ablate", *flags, "--rows", "E").out
    again = cli("ablate", *flags, "--rows", "E")
    assert again.status == 0 and "failed" not in again.out and "already passed" not in again.err


@posix_only
@pytest.mark.parametrize(
    "stop",
    ["SIGINT", *(pytest.param(name, marks=pytest.mark.long) for name in ("SIGTERM", "SIGKILL"))],
)
@pytest.mark.extras
def test_it_resumes_exactly_after_a_signal(finished, corpus, tmp_path, stop):
    out, flags = tmp_path / "out", [*map(str, FLAGS), "--rows", "E", "--seeds", "2"]
    with subprocess.Popen(
        [*PROGRAM, "ablate", corpus.folder, "--out", out, *flags], stderr=subprocess.PIPE, text=True
    ) as process:
        while not any((out / "runs" / RUNS[1]).glob("checkpoints/step-*")) and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(getattr(signal, stop))
        assert "Traceback" not in process.communicate()[1] and process.returncode != 0
    assert 1 <= len(Study.load(out).results) < 3
    assert run_small(corpus, out) == Study.load(finished)
    assert all(weights_of(out / "runs" / name) == weights_of(finished / "runs" / name) for name in RUNS)
    assert not list(out.rglob("checkpoints")) and not list(out.rglob("*.partial"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--steps", 71], "made with steps=70, not 71"),
        (["--set", "dropout=0.3"], "made with dropout=0.1, not 0.3"),
        (["--preset", "base"], "made with the preset tiny, not base"),
    ],
)
def test_other_settings_are_refused(copy, corpus, cli, flags, message):
    before = contents(copy)
    done = cli("ablate", corpus.folder, "--out", copy, "--rows", "E", *flags)
    assert done.status == 1 and message in done.err and contents(copy) == before


@pytest.mark.parametrize(("train", "valid"), [(199, 220), (200, 219)])
def test_other_data_is_refused(copy, corpus, cli, tmp_path, train, valid):
    pairs = toy_pairs(240)
    files = write_sides(tmp_path / "train", pairs[:train]), write_sides(tmp_path / "valid", pairs[200:valid])
    other = prepare_files(tmp_path / "other", *files, vocabulary=corpus.vocabulary)
    assert "made with other data" in cli("ablate", other.folder, "--out", copy, "--rows", "E").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--preset", "big"], "no rows for the preset 'big'"),
        (["--rows", "Z"], "no row 'Z'"),
        (["--seeds", 0], "seeds must be above 0"),
        (["--gpus", -1], "gpus must be 0 or more"),
        (["--steps", -1], "steps must be above 0"),
        (["--set", "layer=2"], "nearest is 'layers'"),
        (["--set", "heads=3"], "does not divide"),
        (["--set", "vocab_size=9"], "prepare --vocab-size"),
    ],
)
def test_a_bad_request_gets_one_line_and_writes_nothing(corpus, tmp_path, cli, flags, message):
    done = cli("ablate", corpus.folder, "--out", tmp_path / "out", *flags)
    assert done.status == 1 and message in done.err and len(done.err.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_ranks_that_would_share_the_folder_are_refused(corpus, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(ablation, "find_group", lambda: SimpleNamespace(size=2))
    assert "without mpiexec" in cli("ablate", corpus.folder, "--out", tmp_path).err


def test_a_folder_that_is_not_ours_or_is_in_use_is_refused(copy, corpus, cli):
    assert "holds no ablation" in cli("ablate", corpus.folder, "--out", copy / "runs" / RUNS[0]).err
    with run_folder.locked(copy):
        assert "another run is training" in cli("ablate", corpus.folder, "--out", copy).err


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content["results"][0].pop("bleu"),
        lambda content: content["results"].append(3),
        lambda content: content.update(preset="huge"),
    ],
)
def test_a_damaged_file_is_named(copy, corpus, cli, damage):
    edit_json(copy / "ablation.json", damage)
    assert "ablation.json is damaged" in cli("ablate", corpus.folder, "--out", copy).err


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_format_1_opens_and_its_stars_are_those_beyond_the_noise(fixture, tmp_path):
    """Made-up scores. Perplexities of 9, 10 and 11 have a margin of 4.30 · 1 · √(4/3) = 4.97."""
    study = Study.load(fixture)
    table = format_ablation(study)
    rows = [[cell.strip() for cell in line.split("|")[2:5]] for line in table.splitlines()[2:6]]
    assert rows == [
        ["", "10.00", "20.00"],
        ["heads 1", "14.90", "17.00 *"],
        ["layers 1", "15.00 *", "20.50"],
        ["positions learned", "failed", ""],
    ]
    assert "±4.97" in table and "±2.48" in table

    study.results = study.results[3:]  # with no baseline there is no noise to go by
    assert "*" not in format_ablation(study) and "noise is unknown" in format_ablation(study)
    ablation_report.write_picture(study, tmp_path)
    assert (tmp_path / "table3.png").exists()
