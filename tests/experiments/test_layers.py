import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from autograd import Tensor, gradcheck, replace_matmul
from minitransformer import ops
from minitransformer.experiments import layers, paths, timing
from minitransformer.experiments.layer_report import LayerReport


def normal(*shape):
    return np.random.default_rng(shape).normal(0, 0.7, shape)


@pytest.mark.parametrize(
    ("layer", "more"),
    [
        (layers.self_attention, []),
        (layers.projected_self_attention, list(normal(4, 3, 3))),
        (layers.restricted_self_attention, [2]),
        (layers.convolution, [normal(12, 3), 2]),
        (layers.recurrent, list(normal(2, 3, 3))),
        (layers.recurrent_steps, [*normal(2, 3, 3), 3]),
    ],
)
def test_gradients_match_finite_differences(layer, more):
    assert gradcheck(layer, normal(2, 7, 3), *more)


@pytest.mark.parametrize(("n", "reach"), [(1, 1), (7, 1), (7, 3), (12, 4), (5, 9)])
def test_restricted_attention_is_attention_under_a_band(n, reach):
    x, band = Tensor(normal(2, n, 3)), abs(np.arange(n) - np.arange(n)[:, None]) <= reach
    assert_allclose(layers.restricted_self_attention(x, reach).data, ops.attention(x, x, x, band)[0].data)


@pytest.mark.parametrize(("k", "dilation"), [(1, 1), (3, 1), (4, 2), (2, 9)])
def test_convolution_is_a_sum_over_earlier_positions(k, dilation):
    x, weight, total = normal(2, 7, 5), normal(k, 5, 5), np.zeros((2, 7, 5))
    for t, back in itertools.product(range(7), range(k)):
        if t >= back * dilation:
            total[:, t] += x[:, t - back * dilation] @ weight[k - 1 - back]
    found = layers.convolution(Tensor(x), Tensor(weight.reshape(-1, 5)), dilation)
    assert_allclose(found.data, np.tanh(total))


def test_n_steps_are_the_recurrent_layer_and_fewer_are_not():
    x, w, u = map(Tensor, (normal(2, 7, 3), *normal(2, 3, 3)))
    whole = layers.recurrent(x, w, u).data
    assert_allclose(layers.recurrent_steps(x, w, u, 7).data, whole)
    assert not np.allclose(layers.recurrent_steps(x, w, u, 6).data, whole)


@pytest.mark.parametrize("n", [2, 9, 10, 27, 28])
def test_the_paths_are_those_of_table_1(n):
    assert {name: paths.path_length(stack, n) for name, stack in paths.stacks().items()} == {
        "self-attention": 1,
        "restricted": math.ceil((n - 1) / 8),
        "recurrent": n,
        "convolution": math.ceil((n - 1) / 2),
        "dilated convolution": next(depth for depth in itertools.count() if 3**depth >= n),
    }


def test_a_stack_with_no_path_is_reported():
    with pytest.raises(ValueError, match="no gradient crosses 5 positions"):
        paths.path_length(lambda x, depth: x.tanh(), 5)


@pytest.fixture(scope="module")
def report():
    """With a clock that counts multiplications, every figure is known in advance."""
    work, lengths, widths = [0], [16, 32, 64, 128], [8, 16, 32, 256]

    def counted(a, b):
        work[0] += (y := a @ b).size * a.shape[-1]
        return y

    replace_matmul("numpy", counted)
    try:
        counts = timing.time_layers(lengths, widths, 2, clock=lambda: work[0])
    finally:
        replace_matmul("numpy", None)
    return LayerReport(lengths, widths, counts, [16, 32], {"recurrent": [16, 32]}, "Counted")


def test_the_arithmetic_has_table_1s_exponents(report):
    powers = {"self-attention": (2, 1), "restricted": (1, 1), "recurrent": (1, 2), "convolution": (1, 2)}
    for name, expected in powers.items():
        of_n = timing.exponent(report.lengths, report.by_length[name])
        assert (of_n, timing.exponent(report.widths, report.by_width[name])) == pytest.approx(expected)


def test_the_arithmetic_of_attention_and_recurrence_crosses_at_n_equals_d(report):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in report.tables().splitlines()]
    assert ["self-attention against recurrent", "under 16", "16", "32", "over 128"] in rows
    assert ["self-attention against convolution", "under 16", "24", "48", "over 128"] in rows
    assert ["self-attention against restricted", *["24"] * 4] in rows
    assert ["self-attention with projections against recurrent", *["under 16"] * 4] in rows
    assert ["self-attention", "n²·d", "2.00", "1.00", f"{1000 * 6 * 2 * 128**2 * 256}"] in rows


def test_the_command_writes_its_tables_and_picture(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "ENOUGH_SECONDS", 0.002)
    out = tmp_path / "größe 1"
    done = cli("compare-layers", "--out", out, "--lengths", 20, 5, "--widths", 3, 6, "--cpu-time")
    assert done.status == 0 and done.out == (out / "table1.md").read_text(encoding="utf-8")
    assert "CPU time on 1 thread" in done.out and "at n = 20" in done.out
    assert (out / "timings.md").read_text().count("| recurrent ") == 2
    assert (out / "table1.png").stat().st_size > 20_000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lengths", 8, 8], "two or more lengths"),
        (["--widths", 0, 8], "above 0"),
        (["--batch", 0], "batch must be 1 or more"),
        (["--cpu-time", "--threads", 2], "for one thread"),
        (["--lengths", 8, 10**7], "GB of memory"),
    ],
)
def test_a_bad_request_gets_one_line_and_writes_nothing(cli, tmp_path, flags, message):
    done = cli("compare-layers", "--out", tmp_path / "out", *flags)
    assert done.status == 1 and message in done.err and len(done.err.splitlines()) == 1
    assert not (tmp_path / "out").exists()
