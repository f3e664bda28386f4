"""Start the real program on several ranks."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from minitransformer.training.checkpoints import checkpoint_step, list_checkpoints, newest_checkpoint
from tests.helpers import PROGRAM, ROOT, SMALL, python_path, read_log, set_flags

FAULTS = Path(__file__).parent / "faults"
EXACT = SMALL | {"dropout": 0.0, "cooldown": 0.0}  # so that a run given longer is the longer run


def mpiexec(ranks):
    """The one from the package mpich, which need not be on PATH."""
    return [str(Path(sys.executable).with_name("mpiexec")), "-n", str(ranks)]


def start(launcher, corpus, run, *flags, settings=EXACT, faults="", path=(), **variables):
    command = [
        *launcher,
        *PROGRAM,
        "train",
        corpus.folder,
        "--out",
        run,
        "--resume",
        *flags,
        *set_flags(settings),
    ]
    variables |= {"PYTHONPATH": python_path(ROOT, FAULTS, *path), "FAULTS": faults}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(list(map(str, command)), env=os.environ | variables, text=True, **pipes)


def finish(process):
    """The status and the output. The pipe closes only when every rank has gone."""
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    return process.returncode, output


def wait_for_step(process, run, step):
    log = run / "log.jsonl"
    while not log.exists() or log.read_bytes().count(b'"loss"') < step:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)


def column(run, key):
    return [line[key] for line in read_log(run) if key in line]


def saved_steps(run):
    return [checkpoint_step(path) for path in list_checkpoints(run)]


def assert_alike(run, expected, tolerance=1e-5):
    """Adam's mean is a sum of the gradients, so it shows a wrong scale that the weights would hide."""
    assert column(run, "target_tokens") == column(expected, "target_tokens")
    for key in ("loss", "valid_loss"):
        np.testing.assert_allclose(column(run, key), column(expected, key), rtol=tolerance)
    found, wanted = (newest_checkpoint(folder)[1]["adam_mean"]["embedding"] for folder in (run, expected))
    assert np.linalg.norm(found - wanted) < 100 * tolerance * np.linalg.norm(wanted)
