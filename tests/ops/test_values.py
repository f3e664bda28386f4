"""Worked values, and the edges where a formula breaks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autograd import Tensor
from minitransformer import UserError, ops


def random_qkv(dtype):
    rng = np.random.default_rng(0)
    return [Tensor(rng.normal(size=shape).astype(dtype), True) for shape in [(3, 4), (5, 4), (5, 2)]]


@pytest.mark.filterwarnings("error")
def test_a_query_that_sees_no_key_is_finite_and_disturbs_no_other():
    mask = np.ones((3, 5), bool)
    mask[1] = False
    inputs = random_qkv(np.float32)
    y, _ = ops.attention(*inputs, mask)
    y.sum().backward()
    assert all(np.isfinite(tensor.grad).all() for tensor in inputs)
    assert_array_equal(y.data[1], 0)
    assert_array_equal(y.data[[0, 2]], ops.attention(*inputs)[0].data[[0, 2]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_key_hidden_by_two_masks_has_weight_zero(dtype):
    mask = np.tri(3, 5, dtype=bool) & np.array([True, True, False, False, False])
    y, weights = ops.attention(*random_qkv(dtype), mask)
    assert_array_equal(weights[~mask], 0)
    assert_allclose(weights.sum(-1), 1, atol=1e-3)
    assert np.isfinite(y.data).all() and y.dtype == dtype


def test_a_masked_score_cannot_drown_the_others():
    y = ops.softmax(np.array([1e4, -1e4, -1e4], np.float32), np.array([False, True, True]))
    assert_array_equal(y.data, [0, 0.5, 0.5])


def test_smoothed_loss_by_hand():
    logits = np.log([[0.1, 0.2, 0.4, 0.2, 0.1]])
    loss, unsmoothed = ops.projected_cross_entropy(logits, np.eye(5), np.array([2]), 0.1)
    assert float(loss) == pytest.approx(1.02026, abs=1e-5)
    assert unsmoothed == pytest.approx(-np.log(0.4))


@pytest.mark.filterwarnings("error")
def test_huge_logits_give_a_finite_loss():
    x = Tensor(np.array([[1000, -1000, 0], [-1000, -1000, -1000]], np.float32), requires_grad=True)
    loss, unsmoothed = ops.projected_cross_entropy(x, np.eye(3, dtype=np.float32), np.array([1, 0]), 0.1)
    loss.backward()
    assert unsmoothed == pytest.approx(2000 + np.log(3))
    assert_allclose(x.grad[0], [0.95, -0.9, -0.05], rtol=1e-6)


def test_layer_norm_by_hand():
    y = ops.layer_norm(np.array([1.0, 0, 0, 0]), np.ones(4), np.zeros(4))
    assert_allclose(y.data, [1.732, -0.577, -0.577, -0.577], atol=1e-3)


def test_dropout_keeps_the_mean_and_follows_its_key():
    x = np.ones(100_001, np.float32)
    first, again, other = (ops.dropout(x, 0.3, key).data for key in [(0, 1, 2), (0, 1, 2), (0, 2, 1)])
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert_array_equal(first, again)
    assert ((first == 0) & (other == 0)).mean() == pytest.approx(0.09, abs=0.005)  # independent
    assert_array_equal(ops.dropout(x, 0.3, None).data, x)


@pytest.mark.parametrize("mask", [[[0, -np.inf]], np.array([[0, -1e9]]), np.array([[1, 0]]), 0, -1, False])
def test_a_mask_is_a_boolean_array(mask):
    x = np.ones((2, 2))
    for call in (lambda: ops.softmax(x, mask), lambda: ops.attention(x, x, x, mask)):
        with pytest.raises(UserError, match="a mask is a boolean array"):
            call()


@pytest.mark.parametrize(
    ("rate", "key"),
    [(0.5, False), (0.5, True), (0.5, 0), (0.5, np.ones(2)), (-0.1, (1,)), (1, (1,)), (10, None)],
)
def test_dropout_refuses_what_is_no_rate_or_key(rate, key):
    x = np.ones((2, 2))
    for op, before in {
        ops.dropout: [x],
        ops.attention: [x, x, x, None],
        ops.add_and_norm: [x, x, *x],
    }.items():
        with pytest.raises(UserError, match="dropout's"):
            op(*before, rate, key)


@pytest.mark.parametrize("targets", [[[0], [1], [2]], [1], [0, 1, -100], [0, 1, -1], [0, 1, 3], [True] * 3])
def test_the_loss_takes_one_id_a_row(targets):
    with pytest.raises(UserError, match=r"targets \(N,\)|token ids"):
        ops.projected_cross_entropy(np.ones((3, 3)), np.eye(3), np.array(targets))


def test_an_embedding_does_not_wrap_round():
    with pytest.raises(UserError, match="from 0 to 2"):
        ops.embedding(np.eye(3), np.array([-1]))
