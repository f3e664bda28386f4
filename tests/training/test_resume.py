import itertools
import pathlib
import random
import signal
import subprocess
import time

import pytest

from minitransformer import UserError
from minitransformer.data import prepare_files
from minitransformer.system.signals import deferred_signals
from minitransformer.training.checkpoints import checkpoint_step, list_checkpoints
from tests.helpers import (
    PROGRAM,
    SMALL,
    contents,
    extras,
    posix_only,
    read_log,
    set_flags,
    toy_pairs,
    weights_of,
    write_sides,
)


def timeless(run):
    return [{key: value for key, value in line.items() if key != "seconds"} for line in read_log(run)]


def assert_same_run(run, unbroken):
    assert weights_of(run) == weights_of(unbroken)
    assert timeless(run) == timeless(unbroken)


@pytest.mark.parametrize("threads", [1, 2])
def test_7_and_13_steps_equal_20(train, threads):
    unbroken = train("unbroken", 20, threads=threads)
    assert read_log(unbroken)[-1]["epoch"] > read_log(unbroken)[6]["epoch"]
    train("run", 7, threads=threads)
    assert_same_run(train("run", 20, threads=threads, resume=True), unbroken)


def test_a_sparse_log_resumes_exactly_too(train):
    train("run", 4, {"log_every": 3})
    assert timeless(train("run", 9, resume=True)) == timeless(train("unbroken", 9, {"log_every": 3}))


@pytest.mark.extras
def test_a_death_before_or_after_any_rename_loses_nothing(train, monkeypatch):
    """Every file appears by a rename, so these are all the states that a kill can leave."""
    settings = SMALL | {"save_every": 2, "valid_every": 2, "keep_checkpoints": 1}
    unbroken = train("unbroken", 4, settings)

    class Killed(BaseException):
        pass

    for moment in itertools.count():
        clock = itertools.count()

        def dying(rename, moment=moment, clock=clock):
            def wrapped(path, target):
                if next(clock) == moment:
                    raise Killed
                rename(path, target)
                if next(clock) == moment:
                    raise Killed

            return wrapped

        with monkeypatch.context() as patch:
            patch.setattr(pathlib.Path, "replace", dying(pathlib.Path.replace))
            patch.setattr(pathlib.Path, "rename", dying(pathlib.Path.rename))
            try:
                train(str(moment), 4, settings)
                break
            except Killed:
                pass
        assert_same_run(train(str(moment), 4, settings, resume=True), unbroken)
    assert moment > 20


def start(corpus, run, steps, settings, **options):
    flags = ["--out", run, "--stop-after", steps, "--threads", 2, "--resume", *set_flags(SMALL | settings)]
    return subprocess.Popen(
        [*PROGRAM, "train", corpus.folder, *map(str, flags)], stderr=subprocess.PIPE, **options
    )


def wait_for_step(process, run, step):
    log = run / "log.jsonl"
    while not log.exists() or log.read_bytes().count(b'"loss"') < step:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


@pytest.mark.parametrize("kills", [4, pytest.param(40, marks=pytest.mark.long)])
@pytest.mark.extras
def test_kill_9_at_random_moments(corpus, train, tmp_path, kills):
    settings, rng, run = {"save_every": 2, "valid_every": 5}, random.Random(0), tmp_path / "run"
    steps = 8 * kills + 30
    for kill in range(kills):
        with start(corpus, run, steps, settings) as process:
            wait_for_step(process, run, 1 + 8 * kill)
            time.sleep(rng.uniform(0, 0.05))
            process.kill()
    with (run / "log.jsonl").open("a") as log:
        log.write('{"step": 1')
    assert_same_run(train("run", steps, resume=True), train("unbroken", steps, settings))
    assert not list(run.rglob("*.partial"))


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", *extras("SIGTERM", "SIGHUP")])
def test_a_signal_saves_first(corpus, train, tmp_path, name):
    run, number = tmp_path / "run", getattr(signal, name)
    with start(corpus, run, 10**6, {}, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
        wait_for_step(process, run, 3)
        process.send_signal(number)
        err = process.communicate(timeout=60)[1].decode()
    assert process.returncode == 128 + number and "--resume" in err and "Traceback" not in err
    (step,) = map(checkpoint_step, list_checkpoints(run))
    assert step == read_log(run)[-1]["step"]
    assert_same_run(train("run", step + 3, resume=True), train("unbroken", step + 3))


@posix_only
def test_a_save_that_runs_out_of_room_keeps_the_previous_checkpoint(corpus, train):
    import resource

    run = train("run", 3)
    with start(
        corpus, run, 6, {}, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000,) * 2)
    ) as full:
        err = full.communicate(timeout=60)[1].decode()
    assert full.returncode == 1 and "cannot write" in err and ".safetensors" in err and "Traceback" not in err
    assert_same_run(train("run", 6, resume=True), train("unbroken", 6))


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-9], lambda data: data[:-9] + b"\1" * 9]
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_resumes(train, caplog, damage):
    newest = list_checkpoints(train("run", 6, {"save_every": 3}))[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    assert_same_run(train("run", 8, resume=True), train("unbroken", 8))
    assert f"{newest} is damaged" in caplog.text


def test_with_no_readable_checkpoint_nothing_is_overwritten(train):
    run = train("run", 2)
    list_checkpoints(run)[0].write_bytes(b"")
    before = contents(run)
    with pytest.raises(UserError, match=r"step-00000002.*--init-from"):
        train("run", 4, resume=True)
    assert contents(run) == before


def test_a_goal_that_is_already_passed(train, caplog):
    before = contents(train("run", 10))
    assert contents(train("run", 5, resume=True)) == before
    assert "at step 10" in caplog.text and "goal of 5 steps is already passed" in caplog.text


def test_a_new_rate_is_applied_logged_and_remembered(train):
    train("run", 3)
    train("run", 4, {"lr_scale": 0.8}, resume=True)
    log, unchanged = read_log(train("run", 5, resume=True)), read_log(train("unchanged", 5))
    assert log[3] == {"step": 3, "changed": {"lr_scale": [0.4, 0.8]}}
    assert log[-1]["learning_rate"] == 2 * unchanged[-1]["learning_rate"]
    assert log[-1]["loss"] != unchanged[-1]["loss"]


def test_other_changes_are_refused_by_name(train, corpus, tmp_path, trained):
    before = contents(train("run", 2))
    other = prepare_files(
        tmp_path / "other", write_sides(tmp_path / "text", toy_pairs(30)), vocabulary=corpus.vocabulary
    )
    for options, message in [
        ({"settings": {"d_model": 32}}, "d_model cannot change from 16 to 32"),
        ({"settings": {"batch_tokens": 100}}, "batch_tokens cannot change"),
        ({"seed": 3}, "seed cannot change"),
        ({"preset": "base"}, "preset cannot change"),
        ({"data": other}, "other is not the data.*--init-from"),
        ({"init_from": trained}, "starts a new run"),
    ]:
        with pytest.raises(UserError, match=message):
            train("run", 4, resume=True, **options)
    assert contents(tmp_path / "run") == before


def test_ctrl_break_saves_as_ctrl_c_does(monkeypatch):
    if not hasattr(signal, "SIGBREAK"):
        monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR1, raising=False)
    noticed, before = [], signal.signal(signal.SIGBREAK, signal.SIG_IGN)
    try:
        with pytest.raises(KeyboardInterrupt), deferred_signals(noticed.append):
            signal.raise_signal(signal.SIGBREAK)
    finally:
        signal.signal(signal.SIGBREAK, before)
    assert noticed == [signal.SIGBREAK]
