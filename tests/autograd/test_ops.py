import sys
from collections import OrderedDict, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

from autograd import GradcheckError, Tensor, array_module, gradcheck, op, plain_ops, registry, replace_matmul
from minitransformer import ops
from tests.helpers import random_batch, small_model


@op
def scale(x, factor=2.0):
    return x * factor, lambda dy: (dy * factor, dy * x), "extra"


def test_an_op_takes_tensors_by_keyword_and_returns_extras():
    x, factor = Tensor([1.0, 2.0], requires_grad=True), Tensor(3.0, requires_grad=True)
    y, extra = scale(x, factor=factor)
    y.sum().backward()
    assert (extra, x.grad.tolist(), factor.grad) == ("extra", [3, 3], 3)


def test_a_registered_version_runs_where_it_applies_until_switched_off():
    @scale.register("fast", when=lambda x: x.size > 1)
    def fast(x):
        return x * 2, None, "fast"

    assert [scale.raw(np.ones(size))[2] for size in (1, 2)] == ["extra", "fast"]
    assert scale.used == {"fast"}
    with plain_ops():
        assert scale.raw(np.ones(2))[2] == "extra"
    scale.unregister("fast")
    assert scale.raw(np.ones(2))[2] == "extra"


def test_a_users_op_displaces_none_of_the_same_name():
    @op
    def softmax(x):
        return x, lambda dy: (dy,)

    assert {softmax, ops.softmax} <= {*registry.values()}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, "must return .value, backward"),
        (lambda x: (x, lambda dy: dy), "must return a tuple"),
        (lambda x: (x, lambda dy: (dy.T,)), r"shape \(3, 2\) for argument 0"),
    ],
)
def test_a_malformed_op_is_explained(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        op(function)(Tensor(np.ones((2, 3)), requires_grad=True)).sum().backward()


def test_gradcheck_names_the_input_and_entry_and_shows_both_values():
    @op
    def wrong(x, weight):
        return (x * weight).sum(), lambda dy: (dy * weight, dy * x * [[1, 1, 1], [1, 1, 2]])

    with pytest.raises(GradcheckError) as failure:
        gradcheck(wrong, np.ones((2, 3)), np.ones((2, 3)))
    text = str(failure.value)
    found, expected = float(text.split("gave ")[1].split(",")[0]), float(text.split()[-1])
    assert text.startswith("input 1 (weight), entry (1, 2)")
    assert found == pytest.approx(2 * expected)


def test_gradcheck_is_not_fooled_by_a_constant_sum_or_by_nan():
    for gradient in (0.0, np.nan):
        broken = op(lambda x, gradient=gradient: (x - x.mean(), lambda dy: (dy * gradient,)))
        with pytest.raises(GradcheckError):
            gradcheck(broken, np.arange(3.0))


wrong_square = op(lambda x: (x * x, lambda dy: (dy * x,)))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a * b, wrong_square(a)),
        lambda a, b: [a, {"second": wrong_square(b)}],
        lambda a, b: (a, b.detach()),
        lambda a, b: a + wrong_square(b),
    ],
)
def test_gradcheck_checks_every_output_and_every_float_input(function):
    a, b = np.arange(1.0, 4), Tensor(np.arange(2.0, 5))
    assert gradcheck(lambda a, b: (a * b, a.exp(), a > b), a, b)
    with pytest.raises(GradcheckError):
        gradcheck(function, a, b)
    with pytest.raises(GradcheckError):
        gradcheck(lambda _, both: function(*both), None, [a, b])


def test_an_array_names_its_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := SimpleNamespace(ndarray=type("ndarray", (), {})))
    assert array_module(cupy.ndarray()) is cupy
    assert array_module(np.ones(1)) is np


def test_every_product_of_the_model_goes_through_the_replaceable_matmul():
    ranks = []
    replace_matmul("numpy", lambda a, b: ranks.append((a.ndim, b.ndim)) or a @ b)
    try:
        small_model(layers=1).loss(*random_batch()).smoothed.backward()
    finally:
        replace_matmul("numpy", None)
    # Once forward and twice backward: 12 + 4 layers and the logits, flattened; 2 in each of 3 attentions.
    assert (ranks.count((2, 2)), ranks.count((4, 4)), len(ranks)) == (3 * 17, 3 * 6, 3 * 23)


@pytest.mark.parametrize(
    ("given", "take"),
    [
        (np.float64(2), lambda b: b),
        (np.float32(2), lambda b: b),
        (namedtuple("Held", "b")(np.ones(3)), lambda held: held.b),
        (OrderedDict(b=np.ones(3)), lambda held: held["b"]),
    ],
)
def test_gradcheck_passes_over_no_float_of_numpys(given, take):
    @op
    def wrong_in_b(a, b):
        return a * b, lambda dy: (dy * b, 2 * dy * a)

    assert gradcheck(lambda a, held: a * take(held), np.ones(3), given)
    with pytest.raises(GradcheckError, match="input 1"):
        gradcheck(lambda a, held: wrong_in_b(a, take(held)), np.ones(3), given)
