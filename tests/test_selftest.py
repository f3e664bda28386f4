import sys

import pytest

import minitransformer
from minitransformer import ops
from minitransformer.data import toy
from minitransformer.experiments import selftest
from minitransformer.model.config import PRESETS
from tests.helpers import run_program


def shrink_selftest(monkeypatch):
    """Every stage, in seconds. The toy model has no time to learn."""
    monkeypatch.setattr(toy, "SIZES", {"train": 60, "valid": 2, "test": 2})
    monkeypatch.setitem(PRESETS, "toy", PRESETS["toy"] | {"layers": 1, "batch_tokens": 64, "steps": 2})
    monkeypatch.setitem(PRESETS, "base", {"vocab_size": 50, "layers": 1, "d_model": 16, "d_ff": 8})
    monkeypatch.setattr(selftest, "BASE_TOKENS", {"cpu": 70, "cuda": 70})


def verdicts(output):
    return [line.partition(":")[0] for line in output.splitlines() if line.startswith(("ok", "FAIL"))]


def test_a_failure_is_reported_and_the_other_checks_go_on(cli, monkeypatch):
    shrink_selftest(monkeypatch)
    done = cli("selftest")
    assert verdicts(done.out) == ["ok    fp32 plain ops", "FAIL  fp32 toy model", "ok    a step of base"]
    assert done.status == 1 and "1 of the checks failed" in done.err and "NumPy" in done.out


def test_an_op_that_is_wrong_on_the_device_is_named(monkeypatch):
    plain = ops.linear.plain
    monkeypatch.setattr(
        ops.linear, "plain", lambda x, *rest: plain(x * (1.01 if x.dtype == "float32" else 1), *rest)
    )
    good, text = selftest.check_plain_ops(selftest.CPU)
    assert not good and text.startswith("linear is off by")


def test_with_no_cupy_the_message_has_the_install_command(cli, trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    done = cli("selftest", "--device", "cuda")
    assert done.status == 1 and 'pip install ".[cuda12]"' in done.err and done.err.count("\n") == 1
    with pytest.raises(minitransformer.UserError, match=r"^the device cuda needs.*\[cuda13\]"):
        minitransformer.load(trained, device="cuda")
    with pytest.raises(minitransformer.UserError, match="cpu or cuda, not 'cuda:1'"):
        minitransformer.load(trained, device="cuda:1")


@pytest.mark.long
def test_it_passes_on_the_cpu():
    done = run_program("selftest", text=True)
    assert done.returncode == 0 and "none failed" in done.stdout, done.stdout
