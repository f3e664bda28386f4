"""Each kernel against its plain op, at awkward sizes. test_sanitizers.py runs this file again."""

import numpy as np
import pytest

from autograd import Parameter, to_host
from minitransformer import UserError, ops
from minitransformer.cuda.dropout import hashed_mask
from minitransformer.cuda.launch import Kernel
from minitransformer.cuda.start_up import verdicts
from minitransformer.cuda.versions import fused_versions
from minitransformer.ops.adam import adam_update
from minitransformer.ops.fast.comparison import KEY, TOLERANCES, compare_op, example_arguments, moved

each_kernel = pytest.mark.parametrize("op", fused_versions, ids=lambda op: op.name)
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def reseed():
    """So that a test has the same inputs, whichever others ran before it."""
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def check(op, arguments, device, fused=True):
    """Go through the registry, as the model does, and see which version ran."""
    where = device._replace(dtype=np.dtype("float32")) if op is adam_update else device
    op.used.clear()
    draws = {"draws": hashed_mask} if fused else {}
    assert compare_op(op, op.raw, arguments, where, **draws) <= TOLERANCES[device.precision]
    assert ("cuda" in op.used) == fused


def test_everything_passes_its_start_up_check(device):
    faults = [fault for (_, precision), fault in verdicts.items() if precision == device.precision]
    assert faults == [None] * (1 + len(fused_versions))


@each_kernel
@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 1, 1, 1, 1), (1, 2, 33, 1, 3, 33), (2, 1, 1, 37, 9, 2057), (5, 3, 17, 52, 12, 7)],
    ids=str,
)
def test_awkward_sizes(op, sizes, device):
    check(op, example_arguments(*sizes)[op], device)


@pytest.mark.parametrize("size", [37_000, 37_003])
def test_a_row_of_the_whole_vocabulary(size, device):
    x, table = rng.normal(size=(3, 8)), rng.normal(size=(size, 8)) / 2
    check(ops.projected_cross_entropy, (x, table, np.array([0, size - 1, 1025]), 0.1), device)
    check(ops.softmax, (4 * rng.normal(size=(2, size)),), device)


@pytest.mark.parametrize("threads", [64, 32 * 17, 32 * 270], ids=["one group", "two rounds", "three rounds"])
def test_sums_over_many_blocks(device, monkeypatch, threads):
    monkeypatch.setattr("minitransformer.cuda.totals.THREADS", threads)
    for op in (ops.add_and_norm, ops.feed_forward):
        check(op, example_arguments(25, 1, 11, 9, 8, 40)[op], device)


def test_a_token_that_occurs_hundreds_of_times(device):
    ids = rng.choice([0, 2, 5, 6], (9, 37), p=[0.1, 0.85, 0.04, 0.01])
    check(ops.embedding, (rng.normal(size=(7, 9)), ids, 2.0), device)


@pytest.mark.parametrize("shape", [None, (6,), (5, 6), (2, 1, 1, 6), (3, 1, 6), (2, 3, 5, 6)], ids=str)
def test_every_shape_of_mask(shape, device):
    mask = None if shape is None else rng.random(shape) < 0.6
    q, k, v = (rng.normal(size=(2, 3, *last)) for last in [(5, 4), (6, 4), (6, 7)])
    check(ops.attention_output, (q, k, v, mask), device)
    check(ops.softmax, (rng.normal(size=(2, 3, 5, 6)), mask), device)


@pytest.mark.parametrize(
    ("queries", "keys", "width"), [(64, 64, 64), (70, 261, 64), (97, 31, 8), (33, 65, 100)]
)
def test_attention_over_many_tiles(queries, keys, width, device):
    q, k, v = (rng.normal(size=(1, 2, length, width)) for length in (queries, keys, keys))
    k *= np.linspace(0.5, 3, keys)[:, None]  # so that later tiles raise the maximum
    mask = np.arange(keys) >= np.arange(queries)[:, None]  # some queries see nothing in the first tiles
    check(ops.attention_output, (q, k, v, mask), device)


def test_attentions_memory_is_linear_in_the_length(cupy):
    pool, peaks = cupy.get_default_memory_pool(), []
    for length in (64, 256):
        x = cupy.zeros((1, 2, length, 4), "float32")
        before = pool.used_bytes()
        kept = ops.attention_output.raw(x, x, x)
        peaks.append(pool.used_bytes() - before)
        del kept
    assert 0 < peaks[1] <= 4 * peaks[0]


def test_a_projection_that_goes_unused_gets_no_gradient(device):
    x, w = (Parameter(moved(rng.normal(size=shape), device)) for shape in [(2, 3, 8), (2, 8, 4)])
    ops.each_to_heads(x, 2, w[0], w[1])[1].sum().backward()
    assert to_host(w.grad).astype(bool).any((1, 2)).tolist() == [False, True]


def test_large_scores_and_logits_do_not_overflow(device):
    check(ops.softmax, (np.array([[3e4, 3e4, -3e4], [-6e4, -6e4, -6e4]]),), device)
    x, table = np.array([[64.0], [-64.0]]), np.array([[4.0], [-4.0], [2.0]])
    check(ops.projected_cross_entropy, (x, table, np.array([1, 1]), 0.1), device)


@pytest.mark.parametrize("most", [1 << 26, 700], ids=["at once", "two rows at a time"])
def test_logits_as_large_as_gpt_2s_keep_their_digits(device, monkeypatch, most):
    monkeypatch.setattr("minitransformer.cuda.loss.MOST_LOGITS", most)
    x, table, targets = rng.normal(size=(5, 9)), rng.normal(size=(301, 9)), rng.integers(0, 301, 5)
    x[:, 0], table[:, 0] = 100, -1
    there = [moved(array, device) for array in (x, table)]
    check(ops.projected_cross_entropy, (x, table, targets, 0.0), device)
    found, plain = (
        float(run(*there, targets)[0])
        for run in (ops.projected_cross_entropy.raw, ops.projected_cross_entropy.plain)
    )
    assert found == pytest.approx(plain, abs=1e-3)


def test_what_no_kernel_fits_goes_to_the_plain_op(device):
    q, k = rng.normal(size=(1, 1, 3, 260)), rng.normal(size=(1, 1, 5, 260))
    check(ops.attention_output, (q, k, k), device, fused=False)
    check(ops.attention_output, (q[0, 0, :3], k[0, 0, :5], k[0, 0, :5]), device, fused=False)
    check(
        ops.layer_norm,
        tuple(rng.normal(size=shape) for shape in [(2, 4100), 4100, 4100]),
        device,
        fused=False,
    )
    check(ops.softmax, (rng.normal(size=(2, 3)), np.array([[True], [False]])), device, fused=False)
    with pytest.raises(UserError, match="token ids"):
        check(ops.embedding, (rng.normal(size=(4, 3)), np.array([-1, 2])), device)


def test_a_nan_is_never_swallowed(device):
    """It is how an overflow in 16 bits gets noticed."""
    for op in fused_versions.keys() - {adam_update, ops.embedding}:
        x, *others = example_arguments(1, 1, 3, 2, 4, 5)[op]
        on_card = [moved(argument, device) for argument in (x * np.nan, *others)]
        y = op.raw(*on_card)[0]
        assert np.isnan(to_host(y[0] if isinstance(y, list) else y).astype(float)).any(), op.name


def test_hashed_masks_keep_their_share_and_are_unrelated():
    masks = [hashed_mask((400, 512), 0.1, (0, step, 0, site)).ravel() for step in (1, 2) for site in (0, 1)]
    assert np.mean(masks, axis=1) == pytest.approx(0.9, abs=0.003)
    neighbours = [np.roll(masks[0], by) for by in (1, 2, 512)]
    assert np.corrcoef(masks + neighbours) == pytest.approx(np.eye(7), abs=0.01)
    assert (hashed_mask((9,), 0.5, tuple(map(np.int64, KEY))) == hashed_mask((9,), 0.5, KEY)).all()


def test_a_launch_checks_its_arguments(cupy):
    kernel, x = Kernel("dropout.cu", "dropout"), cupy.zeros((4, 6), "float32")
    for arguments, complaint in [
        ((x.T, x, 24, 0, 0.5), "contiguous CuPy array as x"),
        ((x, np.zeros(24, "float32"), 24, 0, 0.5), "contiguous CuPy array as y"),
        ((x, x.astype("float16"), 24, 0, 0.5), "float32 as y, not float16"),
        ((x, x, 24.5, 0, 0.5), "whole number as size"),
    ]:
        with pytest.raises(TypeError, match=complaint):
            kernel(1, 32, *arguments)
