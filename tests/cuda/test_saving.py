"""On a GPU, files are written behind the training."""

import errno
import shutil
import threading

import pytest

import minitransformer
from minitransformer.runs.monitor import Monitor
from minitransformer.system import storage
from minitransformer.training.checkpoints import newest_checkpoint
from tests.helpers import SMALL, read_log, weights_of
from tests.parallel.running import saved_steps

SETTINGS = SMALL | {"batch_tokens": 64, "save_every": 2, "valid_every": 0, "precision": "fp32"}


def train(corpus, run, steps=6):
    minitransformer.train(corpus, run, SETTINGS, stop_after=steps, device="cuda", resume=True, progress=False)
    return run


def test_training_goes_on_while_a_checkpoint_is_written_and_a_kill_then_resumes_exactly(
    corpus, tmp_path, monkeypatch
):
    write, after_step = storage.write_arrays, Monitor.after_step
    reached, overtaken, kills = {step: threading.Event() for step in range(8)}, [], []

    def slowly(path, kind, arrays, content):
        if kind == "checkpoint" and (step := content["progress"]["step"]) < 6:
            overtaken.append(reached[step + 1].wait(10))  # by then the weights and Adam's means have moved
        for moment in ("before", "after"):
            if moment == "after":
                crc32 = write(path, kind, arrays, content)
            if len(kills) < 6:
                kills.append(shutil.copytree(tmp_path / "run", tmp_path / f"killed-{len(kills)}"))
        return crc32

    def noting(self, step, loss):
        reached[step].set()
        after_step(self, step, loss)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_arrays", slowly)
        patch.setattr(Monitor, "after_step", noting)
        run = train(corpus, tmp_path / "run")
    assert overtaken == [True, True] and saved_steps(run) == [2, 4, 6] and len(kills) == 6
    assert newest_checkpoint(kills[1])[0].progress.step == 2
    for killed in kills:
        assert weights_of(train(corpus, killed)) == weights_of(run)
        assert [line["loss"] for line in read_log(killed)] == [line["loss"] for line in read_log(run)]


def test_a_write_that_fails_ends_the_run_and_nothing_later_is_written(corpus, tmp_path, monkeypatch):
    write = storage.write_arrays

    def full_at_step_4(path, *rest):
        if path.stem.endswith("04"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, *rest)

    monkeypatch.setattr(storage, "write_arrays", full_at_step_4)
    with pytest.raises(OSError, match="No space"):
        train(corpus, tmp_path / "run", steps=10_000)
    assert (
        saved_steps(tmp_path / "run") == [2]
        and minitransformer.load(tmp_path / "run").model.trained_on.steps == 2
    )


def test_another_precision_is_no_change_of_code(device, caplog):
    minitransformer.load("en-de-tiny", "cuda", device.precision)
    assert "code has changed" not in caplog.text
