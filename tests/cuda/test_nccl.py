"""The shipped spawning and NCCL code, in real processes."""

import re
import shutil
import signal
import sys

import pytest

import minitransformer
from minitransformer.experiments import selftest
from tests.cuda.backend import STAND_IN, run_python
from tests.helpers import ROOT, python_path, set_flags
from tests.lessons import test_wmt14
from tests.lessons.running import run_lesson
from tests.parallel.running import (
    EXACT,
    assert_alike,
    column,
    finish,
    mpiexec,
    saved_steps,
    start,
    wait_for_step,
)

SETTINGS = EXACT | {"batch_tokens": 30, "valid_every": 4, "precision": "fp32"}
CARDS = {"path": [STAND_IN], "STAND_IN_CARDS": "4"}


@pytest.fixture
def begin(corpus, tmp_path):
    def begin(*flags, launcher=(), settings=SETTINGS, **options):
        options = CARDS | {"STAND_IN_NCCL_LOG": str(tmp_path / "calls")} | options
        return start(launcher, corpus, tmp_path / "run", *flags, settings=settings, **options)

    return begin


@pytest.fixture
def on_the_cpu(corpus, tmp_path):
    def train(steps, settings=SETTINGS):
        minitransformer.train(corpus, tmp_path / "cpu", settings, steps=steps, threads=1, progress=False)
        return tmp_path / "cpu"

    return train


def calls(folder, rank):
    """(card, call, count) for each call that the rank made."""
    lines = [line.split() for line in (folder / "calls").read_text().splitlines()]
    return [(card, call, int(count)) for caller, card, call, count in lines if int(caller) == rank]


def test_three_gpus_equal_one_cpu_with_one_all_reduce_an_update(begin, on_the_cpu, tmp_path):
    settings = SETTINGS | {"piece_tokens": 8}  # several pieces an update. Some ranks have none
    status, output = finish(
        begin("--gpus", 3, "--steps", 8, "--plain-ops", settings=settings, CUDA_VISIBLE_DEVICES="3,0,2")
    )
    assert status == 0 and output.count("on 3 ranks, each with stand-in in fp32") == 1, output
    assert_alike(tmp_path / "run", on_the_cpu(8), 1e-4)
    size = minitransformer.load(tmp_path / "run").model.parameter_count
    setting_up = [("connect", 3), ("allReduce", size), *[("broadcast", size)] * 3]
    for rank, card in enumerate("302"):
        expected = [*setting_up, *[("allReduce", size)] * 8, ("broadcast", size), ("destroy", 0)]
        assert calls(tmp_path, rank) == [(card, *call) for call in expected]
    assert not column(tmp_path / "run", "op_versions")


def test_the_kernels_in_fp16_with_an_overflow_on_one_rank(begin, on_the_cpu, tmp_path):
    settings = SETTINGS | {"precision": "fp16", "valid_every": 0}
    status, output = finish(begin("--gpus", 2, "--steps", 4, settings=settings, faults="overflow 1 3"))
    assert status == 0 and column(tmp_path / "run", "loss_scale") == [256, 256, 128, 128], output
    assert "adam_update" in column(tmp_path / "run", "op_versions")[0]
    assert_alike(tmp_path / "run", on_the_cpu(4, settings), 2e-3)


def test_mpi_hands_round_the_id_and_one_rank_may_run_out_of_memory(begin, on_the_cpu, tmp_path):
    settings = SETTINGS | {"batch_tokens": 200}
    flags = "--device", "cuda", "--steps", 4, "--plain-ops"
    status, output = finish(begin(*flags, launcher=mpiexec(2), settings=settings, faults="memory 1 2"))
    assert status == 0 and output.count("ran out of memory") == 1, output
    assert [calls(tmp_path, rank)[-1] for rank in (0, 1)] == [("0", "destroy", 0), ("1", "destroy", 0)]
    assert_alike(tmp_path / "run", on_the_cpu(4, settings), 1e-4)


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        (
            ["--gpus", 3],
            {"CUDA_VISIBLE_DEVICES": "1,2"},
            "3 GPUs are asked for, and 2 can be seen (CUDA_VISIBLE",
        ),
        (["--gpus", 2], {"STAND_IN_NO_NCCL": "1"}, "pip install nvidia-nccl-cu13"),
        (["--gpus", 1], {"launcher": mpiexec(2), "CUDA_VISIBLE_DEVICES": "1"}, "have 1 GPU between them"),
        pytest.param(
            ["--gpus", 3], {"launcher": mpiexec(2)}, "does not fit the 2 ranks", marks=pytest.mark.long
        ),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(begin, tmp_path, flags, options, message):
    status, output = finish(begin(*flags, **options))
    assert status != 0 and output.count(message) == 1 and "Traceback" not in output, output
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise 1 3", "ZeroDivisionError: the planted cause"),
        ("SIGKILL 1 3", "error: rank 1 was ended by SIGKILL"),
        ("SIGSTOP 1 3", "waited 2 s for rank 1, which seems to hang"),
        ("drift 1 3", "error: at step 3, the weights of rank 1 differ"),
    ],
)
def test_one_rank_fails_and_the_launcher_ends_all(begin, tmp_path, fault, cause):
    flags = "--gpus", 2, "--steps", 9, "--plain-ops", "--rank-timeout", 200
    status, output = finish(begin(*flags, settings=SETTINGS | {"save_every": 1}, faults=fault))
    assert status == 1 and output.count(cause) == 1, output
    assert saved_steps(tmp_path / "run") in ([1], [1, 2])  # the second may have been on its way


@pytest.mark.parametrize("launcher", [(), mpiexec(2)], ids=["spawned", "mpiexec"])
def test_an_error_inside_an_all_reduce_ends_the_run_with_its_cause(begin, launcher):
    flags = "--gpus", 2, "--steps", 9, "--plain-ops", "--rank-timeout", 60
    status, output = finish(begin(*flags, launcher=launcher, STAND_IN_NCCL_FAILS="1"))
    assert (
        status != 0 and "rank 1: NCCL failed (NCCL_ERROR_REMOTE_ERROR" in output and "hang" not in output
    ), output


@pytest.mark.parametrize("slurm", ["", "SLURM_STEP_NUM_TASKS=2"])
def test_a_card_for_each_task_is_refused_only_under_slurm(begin, tmp_path, slurm):
    launcher = [*mpiexec(2), "sh", "-c", f'CUDA_VISIBLE_DEVICES=$PMI_RANK {slurm} exec "$@"', "-"]
    status, output = finish(begin("--device", "cuda", "--steps", 1, "--plain-ops", launcher=launcher))
    assert output.count("give --gpus-per-node=2") == bool(status) == bool(slurm), output
    assert (tmp_path / "run").exists() != bool(slurm)


@pytest.mark.parametrize(
    ("variables", "ending"),
    [
        ({"STAND_IN_CARDS": "1"}, "The reason: there is only one card"),
        ({"STAND_IN_CARDS": "2", "STAND_IN_NO_NCCL": "1"}, "The reason: several GPUs need NCCL"),
    ],
)
def test_lesson_13_says_what_is_missing(tmp_path, variables, ending):
    path = python_path(ROOT, STAND_IN)
    output = run_lesson(
        ROOT / "lessons/13_several_gpus.py", tmp_path, environment=variables | {"PYTHONPATH": path}
    )
    assert output.splitlines()[-1].startswith(ending)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_rank_outlives_the_launcher_and_a_signal_saves_first(begin, tmp_path, number):
    run = tmp_path / "run"
    process = begin("--gpus", 2, "--steps", 10**6, "--plain-ops")
    wait_for_step(process, run, 2)
    process.send_signal(number)
    status, output = finish(process)
    assert "Traceback" not in output
    if number != signal.SIGKILL:
        assert status == 128 + number and saved_steps(run) == column(run, "step")[-1:], output


def test_selftest_on_one_card_does_not_need_the_extra_for_several(monkeypatch):
    monkeypatch.setattr(selftest, "card_count", lambda: 1)
    monkeypatch.setitem(sys.modules, "loky", None)
    assert selftest.check_nccl() == (True, "not installed, and one GPU does not need it")


def test_two_ranks_on_one_card_equal_one_cpu(corpus, on_the_cpu, tmp_path):
    """One card is enough, since NCCL takes ranks with different NCCL_HOSTIDs for different machines."""
    code = """if True:
        import functools, sys
        from minitransformer.training.parallel import run_ranks
        from tests.cuda.shared_card import train
        run_ranks(functools.partial(train, sys.argv[1:]), 2)
    """
    arguments = (
        "train",
        corpus.folder,
        "--out",
        tmp_path / "run",
        "--steps",
        8,
        "--gpus",
        1,
        *set_flags(SETTINGS),
    )
    done = run_python("-c", code, *arguments)
    assert done.returncode == 0 and "on 2 ranks" in done.stderr, done.stderr
    assert_alike(tmp_path / "run", on_the_cpu(8), 1e-4)


@pytest.mark.long
def test_lesson_14_goes_from_its_trial_to_its_report_on_two_gpus(real_data, tmp_path):
    """Not a rehearsal, but with a small model, and the first sentences of each file."""
    for file in [*(real_data / "wmt14").glob("dev/*.sgm"), *(real_data / "wmt14").glob("test-full/*deen*")]:
        segments = re.findall(rb"<seg .*?</seg>", file.read_bytes(), re.S)
        (tmp_path / file.name).write_bytes(b"\n".join(segments[:3]))
    for file in (real_data / "wmt14").glob("train-samples/commoncrawl*"):
        shutil.copy(file, tmp_path)
    small = {
        "layers": 1,
        "d_model": 16,
        "d_ff": 16,
        "heads": 2,
        "batch_tokens": 100,
        "steps": 2,
        "precision": "fp32",
    }
    flags = "--gpus", 2, "--from", tmp_path, *set_flags(small)
    status, output = finish(test_wmt14.begin(tmp_path, *flags, "--plain-ops", **CARDS))
    assert status == 0 and "The trial went well" in output and output.count("on 2 ranks") == 2, output
    assert re.findall(r"--gpus (\d) .* ms an update", output.partition("First, a trial")[0]) == ["2", "1"]
    assert "- ranks: 2, on stand-in in fp32" in (tmp_path / "runs/wmt14/en-de/base/report.md").read_text()


def test_a_change_that_the_ranks_would_not_have_is_refused(corpus, tmp_path):
    program = (
        "import sys, minitransformer; from minitransformer.ops import softmax\n"
        "softmax.register('mine')(softmax.plain); minitransformer.train(*sys.argv[1:], gpus=2, steps=1)"
    )
    done = run_python("-c", program, corpus.folder, tmp_path / "run", stand_in=True, STAND_IN_CARDS="2")
    assert "would not run your softmax" in done.stderr and not (tmp_path / "run").exists()


SCRIPT = """
import sys, minitransformer
from autograd import Module, op
from minitransformer.ops import linear
from tests.training.own import Momentum

@op
def square(x):
    return x * x, lambda dy: (2 * x * dy,)

class Squared(Module):
    def __init__(self, config, init):
        self.w, self.scale = init.glorot(config.d_model, config.d_model), config.scale
    def __call__(self, x):
        return square(linear(x, self.w)) * self.scale

class Mine(minitransformer.Transformer):
    feed_forward = Squared
    class Config(minitransformer.Config):
        scale: float = 1.0

data, out, settings = sys.argv[1], sys.argv[2], eval(sys.argv[3]) | {"scale": 0.5}
for name, steps, gpus in [("cpu", 4, 0), ("run", 2, 2), ("run", 4, 2)]:
    options = {"model": Mine, "optimiser": Momentum, "steps": steps, "gpus": gpus, "resume": True}
    assert type(minitransformer.train(data, f"{out}/{name}", settings, **options)) is Mine
"""


def test_ranks_get_a_scripts_own_classes_and_its_optimisers_state(corpus, tmp_path):
    arguments = corpus.folder, tmp_path, repr(SETTINGS)
    done = run_python("-c", SCRIPT, *arguments, stand_in=True, STAND_IN_CARDS="2")
    assert done.returncode == 0, done.stderr
    assert column(tmp_path / "run", "loss") == pytest.approx(column(tmp_path / "cpu", "loss"), rel=1e-4)


def test_ranks_get_the_class_of_a_named_file(begin, tmp_path):
    flags = "--gpus", 2, "--steps", 2, "--plain-ops", "--model", f"{ROOT}/recipes/modern.py:Modern"
    status, output = finish(begin(*flags, settings=SETTINGS | {"rotary_base": 99, "valid_every": 0}))
    assert status == 0 and "Modern with" in output and saved_steps(tmp_path / "run") == [2], output
