"""Lesson 14, and the recipes that it follows."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from paper_run.pace import describe_pace
from paper_run.published import beside_published

from minitransformer import Config
from minitransformer.cli.settings import read_settings
from tests.helpers import ROOT, contents, posix_only, python_path, set_flags
from tests.lessons.running import run_lesson
from tests.parallel.running import FAULTS, column, finish, mpiexec, saved_steps

LESSON = ROOT / "lessons/14_wmt14.py"
SHORT = set_flags(
    {"steps": 30, "save_every": 5, "warmup": 10, "lr_scale": 0.3, "valid_every": 30, "d_model": 16}
)


def begin(folder, *flags, under=(), faults="", path=(), **variables):
    variables |= {"PYTHONPATH": python_path(ROOT, FAULTS, *path), "FAULTS": faults}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [*under, sys.executable, LESSON, *map(str, flags)]
    return subprocess.Popen(command, cwd=folder, env=os.environ | variables, text=True, **pipes)


@pytest.mark.long
def test_the_rehearsal_on_two_ranks_killed_and_restarted(real_data, tmp_path, cli):
    flags = "--rehearse", "--from", real_data / "wmt14", "--out", "out", *SHORT
    data, folder = tmp_path / "out/rehearsal/en-de/data", tmp_path / "out/rehearsal/en-de/base"
    status, output = finish(begin(tmp_path, *flags, under=mpiexec(2), faults="SIGKILL 0 13"))
    assert status != 0 and saved_steps(folder / "run") == [5, 10], output

    status, output = finish(begin(tmp_path, *flags, under=mpiexec(2)))
    assert status == 0 and output.count("already done") == 1, output
    assert "resuming at step 10" in output and "on 2 ranks" in output and "beside the paper's 27.3" in output
    assert column(folder / "run", "step") == [*range(1, 31), 30]
    report = json.loads((folder / "report.json").read_text())
    assert report["averaged"] == [10, 15, 20, 25, 30] and report["versions"]["ranks"] == "2, on the CPU"
    assert (report["data"]["pairs"]["valid"], report["data"]["pairs"]["test"]) == (3000, 3003)
    assert "This is not the paper's run: it has 19," in (folder / "report.md").read_text()
    assert (folder / "curves.png").stat().st_size > 10_000
    scored = json.loads(
        cli("score", folder / "model-30.de", data / "test.target.txt", "--paper", "de", "--json").out
    )
    assert scored["seen_in_training"] is None and scored["paper"] == report["paper_bleu"]
    assert scored["bleu"] == report["sacrebleu"]["bleu"] and report["sacrebleu"].items() <= scored.items()

    # Cut off while it translated. Nothing else is done again.
    before, whole = contents(folder / "run"), (folder / "model-30.de").read_bytes()
    (folder / "model-30.de").write_bytes(b"kept\n" * 2990)
    status, output = finish(begin(tmp_path, *flags))
    assert status == 0 and output.count("already done") == 3 and contents(folder / "run") == before, output
    assert (folder / "model-30.de").read_bytes().split(b"\n")[2989:] == [b"kept", *whole.split(b"\n")[2990:]]


@pytest.mark.extras
def test_with_no_network_it_rehearses_on_the_toy_corpus(tmp_path):
    output = run_lesson(LESSON, tmp_path, "--rehearse", *SHORT)
    assert "The toy corpus takes its place" in output and "On the toy corpus's test set" in output
    status, output = finish(begin(tmp_path, "--rehearse", *SHORT, "--set", "dropout=0"))
    assert status == 1 and "trained with dropout=0.1, not 0.0" in output, output


def test_with_no_gpu_it_offers_the_rehearsal_and_starts_nothing(tmp_path):
    status, output = finish(begin(tmp_path, "--gpus", 8, CUDA_VISIBLE_DEVICES=""))
    assert status == 1 and "--rehearse" in output and "Traceback" not in output
    assert all(word in output for word in ("disk", "memory", "hours")) and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("name", "changes"),
    [("en-de-base", {}), ("en-fr-base", {}), ("en-de-big", {}), ("en-fr-big", {"dropout": 0.1})],
)
def test_a_recipe_is_the_papers(name, changes):
    settings = read_settings(ROOT / f"recipes/wmt14-{name}.toml", [])
    assert settings.pop("preset") == (size := name[6:])
    assert Config(**settings) == Config.preset(size, **changes)


@posix_only  # Slurm and its script run only on a cluster
@pytest.mark.parametrize(("status", "requeued"), [(0, False), (1, False), (143, True)])
def test_the_slurm_script_resumes_and_requeues_only_a_stopped_job(tmp_path, status, requeued):
    for name, code in {"srun": status, "scontrol": 0}.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@"\nexit {code}\n')
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    command = ["bash", ROOT / "recipes/train.sbatch", "data", "--out", "run"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == status and "minitransformer train data --out run --resume\n" in done.stdout
    assert ("scontrol requeue 7" in done.stdout) == requeued


def test_preparing_needs_no_gpu_and_trains_nothing(real_data, tmp_path):
    flags = "--prepare", "--rehearse", "--from", real_data / "wmt14", "--out", "out"
    status, output = finish(begin(tmp_path, *flags, CUDA_VISIBLE_DEVICES=""))
    assert status == 0 and "3,003 pairs in test" in output, output
    assert [path.name for path in (tmp_path / "out/rehearsal/en-de").iterdir()] == ["data"]


def test_fewer_cards_are_advised_if_they_are_nearly_as_fast():
    text = describe_pace({8: 0.018, 4: 0.0216, 2: 0.036, 1: 0.072}, 100_000)
    assert (
        "--gpus 4 would be nearly as fast as 8" in text and "18 ms an update,   0.5 hours,   4.0 card" in text
    )
    assert "nearly" not in describe_pace({2: 0.4, 1: 0.7}, 100_000)


def test_a_run_of_base_is_set_beside_published_ones():
    def shown(step, bleu, preset="base", name="wmt14", languages=("en", "de")):
        corpus = SimpleNamespace(name=name, languages=languages)
        return "\n".join(beside_published(corpus, Config.preset(preset), step, {"bleu": bleu}))

    assert "18.9 at step 10,000" in shown(13_500, 21) and "FAR BEHIND" not in shown(13_500, 21) + shown(
        1_500, 0
    )
    assert "FAR BEHIND" in shown(6_000, 2)
    assert (
        shown(6_000, 2, "big")
        == shown(6_000, 2, name="tatoeba")
        == shown(6_000, 2, languages=("en", "fr"))
        == ""
    )
