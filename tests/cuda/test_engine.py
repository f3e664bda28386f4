"""The plain path: the same engine and ops, on CuPy's arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from autograd import Tensor, gradcheck, plain_ops, to_host
from minitransformer import ops
from minitransformer.experiments.selftest import check_plain_ops, primitive_examples
from minitransformer.ops.fast.comparison import op_examples
from tests.op_cases import CASES
from tests.test_every_op import OPS, is_float, value_and_gradients, value_of


@pytest.mark.parametrize("name", OPS)
@given(data=st.data())
def test_every_op_follows_numpy_in_float32(name, cupy, data):
    arguments = data.draw(CASES[name])
    there = [Tensor(cupy.asarray(a, "float32"), requires_grad=True) if is_float(a) else a for a in arguments]
    with plain_ops():
        expected = value_and_gradients(OPS[name], arguments)
        y = value_of(OPS[name](*there))
        y.backward(np.random.default_rng(0).normal(size=y.shape))
    found = [y.data, *(tensor.grad for tensor in there if isinstance(tensor, Tensor))]
    for ours, theirs in zip(found, expected, strict=True):
        assert isinstance(ours, cupy.ndarray) and (ours.dtype == "float32" or name == "cast")
        assert_allclose(to_host(ours), theirs, rtol=2e-3, atol=1e-4)


def test_selftest_covers_every_op_in_each_precision(device):
    needed = {*OPS, "adam_update"} - {"recurrence"}  # only Table 1 uses that: see test_experiments.py
    assert {op.name for op in {**op_examples(), **primitive_examples()}} == needed
    good, text = check_plain_ops(device)
    assert good, text


def test_gradcheck_works_on_the_gpu(cupy):
    x, gain = (cupy.asarray(np.random.default_rng(0).normal(size=shape)) for shape in [(2, 3), 3])
    assert gradcheck(lambda x, gain: ops.layer_norm(x @ x.T @ x, gain, gain).tanh().mean(0), x, gain)


def test_mixing_devices_is_a_clear_error(cupy):
    here, there = Tensor(np.ones((2, 2), "float32")), Tensor(cupy.zeros((2, 2), "float32"))
    for mixed in (
        lambda: here + there,
        lambda: there @ here,
        lambda: here * there.data,
        lambda: ops.linear(there, here.data),
    ):
        with pytest.raises(TypeError, match=r"both the CPU and the GPU: move one with cupy\.asarray"):
            mixed()
