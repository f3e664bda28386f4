"""Walk the registry. Finite differences, the composed op, the hand-derived op and any faster one agree."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import minitransformer.ops
from autograd import Tensor, gradcheck, plain_ops, registry, stack
from minitransformer.experiments import layers
from tests.op_cases import CASES
from tests.ops import composed

OPS = {op.name: op for key, op in registry.items() if key.startswith(("autograd.", "minitransformer."))}
HAND_DERIVED = [*sorted({*minitransformer.ops.__all__} - {"biased_attention"}), layers.recurrence.name]


def is_float(argument):
    return isinstance(argument, np.ndarray) and argument.dtype.kind == "f"


def value_of(result):
    """Without the extras, and as one tensor."""
    return result[0] if isinstance(result, tuple) else stack(result) if isinstance(result, list) else result


def value_and_gradients(function, arguments, dtype=np.float64):
    tensors = [Tensor(a.astype(dtype), requires_grad=True) if is_float(a) else a for a in arguments]
    y = value_of(function(*tensors))
    y.backward(np.random.default_rng(0).normal(size=y.shape))
    return [y.data, *(tensor.grad for tensor in tensors if isinstance(tensor, Tensor))]


def test_every_op_has_a_strategy():
    assert OPS.keys() == CASES.keys()
    assert {name for name, op in OPS.items() if op.__module__.startswith("minitransformer")} == {
        *HAND_DERIVED
    }


@pytest.mark.parametrize("name", OPS)
@given(data=st.data())
def test_gradients_match_finite_differences(name, data):
    with plain_ops():
        assert gradcheck(OPS[name], *data.draw(CASES[name]))


@pytest.mark.parametrize("name", HAND_DERIVED)
@given(data=st.data())
def test_every_version_matches_the_composed_op(name, data):
    arguments = data.draw(CASES[name])
    expected = value_and_gradients(getattr(composed, name), arguments)
    with plain_ops():
        plain = value_and_gradients(OPS[name], arguments)
    for found in (plain, value_and_gradients(OPS[name], arguments)):
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9, strict=True)


@pytest.mark.parametrize("name", sorted(OPS.keys() - {"cast"}))
@given(data=st.data())
def test_ops_keep_float32_and_change_no_input(name, data):
    arguments = [a.astype(np.float32) if is_float(a) else a for a in data.draw(CASES[name])]
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            argument.flags.writeable = False  # so that writing raises
    for version in (OPS[name].plain, OPS[name].raw):
        value, backward, *_ = version(*arguments)
        dy = np.ones_like(value)
        dy.flags.writeable = False
        grads = backward(list(dy) if isinstance(value, list) else dy)
        assert {array.dtype for array in (dy, *grads) if array is not None} == {np.dtype("float32")}


@pytest.mark.parametrize("name", HAND_DERIVED)
@given(data=st.data())
def test_16_bits_stay_16_bits_but_for_the_logits_and_the_loss(name, data):
    value, *gradients = value_and_gradients(OPS[name], data.draw(CASES[name]), np.float16)
    assert value.dtype == (np.float32 if name.endswith(("cross_entropy", "output_logits")) else np.float16)
    assert all(np.isfinite(array).all() for array in (value, *gradients))
