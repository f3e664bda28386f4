"""The code that a student changes is the code that runs."""

import subprocess
import sys

import numpy as np
import pytest

from autograd import replace_matmul
from minitransformer import ops
from minitransformer.ops import rows
from minitransformer.ops.fast.fingerprint import Fingerprint
from tests.helpers import extras, plant

LOSS = ops.projected_cross_entropy

# Prints the loss of 120 tokens as it is by default, and then with every fast version off.
BOTH_WAYS = """
import sys
from autograd import plain_ops
from minitransformer import Config, Transformer
from minitransformer.data.batching import made_up_batch

config = Config.preset("toy", vocab_size=50, layers=1, d_model=8, heads=1, d_ff=8, precision="fp32")
model, batch = Transformer(config, device=sys.argv[1]), made_up_batch(50, 120, int(sys.argv[2]))
for _ in range(2):
    loss = float(model.loss(*batch).smoothed)
with plain_ops():
    print(loss, float(model.loss(*batch).smoothed))
"""
EDITS = {
    "scale": ("ops/attention.py", "math.sqrt(q.shape[-1])\n    scores", "math.sqrt(0.3)\n    scores"),
    "window": (
        "ops/attention.py",
        "    scores *= scale",
        "    scores *= scale\n    scores[..., 100:] = -1e9",
    ),
    "inner op": ("ops/softmax.py", "xp.exp(y, out=y)", "xp.exp(3 * y, out=y)"),
    "constant": ("ops/layer_norm.py", "EPSILON = 1e-6", "EPSILON = 0.5"),
    "loss": ("ops/loss.py", "on_target = 1 -", "on_target = 2 -"),
    "helper": ("ops/rows.py", "widen(x))[..., None]", "2 * widen(x))[..., None]"),
}
QUICK = ["scale", "loss"]  # an op with no fast version, and an op with one


def losses(folder):
    done = subprocess.run(
        [sys.executable, "-c", BOTH_WAYS, "cpu", "120"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return *map(float, done.stdout.split()), done.stderr


@pytest.mark.parametrize("edit", [*QUICK, *extras(*(edit for edit in EDITS if edit not in QUICK))])
def test_an_edit_to_a_file_runs(edit, copy):
    before, _, silence = losses(copy)
    plant(copy / "minitransformer" / EDITS[edit][0], *EDITS[edit][1:])
    by_default, plain, said = losses(copy)
    assert by_default == pytest.approx(plain, rel=1e-6) and by_default != pytest.approx(before, rel=1e-5)
    assert not silence and said.count("running without its fast version") == (edit in ("loss", "helper"))


def test_comments_and_layout_keep_the_fast_version(copy):
    path = copy / "minitransformer/ops/loss.py"
    plant(path, "The loss in nats", "My notes. The loss in nats")
    plant(path, "    dz = p\n", "\n    # I see!\n    dz = (\n        p\n    )\n")
    assert not losses(copy)[2]


@pytest.mark.parametrize("op", [LOSS, ops.log_sum_exp], ids=lambda op: op.name)
def test_each_fast_version_was_tested_against_todays_code(op):
    """After a change, make the fast version agree, and then give it the new fingerprint."""
    assert [one.applies.tested for one in op.versions if one.label == "cpu"] == [Fingerprint(op).hash]


def runs_fast():
    LOSS.used.clear()
    LOSS(np.eye(3), np.eye(3), np.arange(3))
    return LOSS.used == {"cpu"}


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (LOSS, "plain", lambda *_: (np.zeros(()), print, 0)),
        (sys.modules[LOSS.__module__], "row_sum", lambda x: x.sum(-1, keepdims=True)),
        (rows.row_sum, "__code__", (lambda x: x.sum(-1, keepdims=True)).__code__),  # as autoreload does
    ],
)
def test_a_change_in_a_running_program_counts_until_it_is_undone(owner, name, value, monkeypatch):
    assert runs_fast()
    monkeypatch.setattr(owner, name, value)
    assert not runs_fast()
    monkeypatch.undo()
    assert runs_fast()


def test_a_replaced_product_switches_off_the_fast_version():
    replace_matmul("numpy", np.matmul)
    try:
        assert not runs_fast()
    finally:
        replace_matmul("numpy", None)
