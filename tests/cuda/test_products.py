import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from autograd import matmul, to_host
from minitransformer.model.devices import open_device, precisions
from minitransformer.ops.fast.comparison import TOLERANCES, gap


def laid_out(draw, shape, device):
    """An array of this shape, whose axes lie in memory in any order, with gaps or backwards."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in shape]
    margin = draw(st.integers(0, 3))
    whole = np.random.default_rng(shape).normal(size=[2 * shape[axis] + margin for axis in order])
    x = device.xp.asarray(whole.astype(device.dtype)).transpose(np.argsort(order).tolist())
    return x[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]


@settings(max_examples=100)
@given(data=st.data(), wide=st.booleans())
def test_any_shapes_and_layouts(device, data, wide):
    shapes = hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, max_side=9)
    a, b = (laid_out(data.draw, shape, device) for shape in data.draw(shapes).input_shapes)
    product = matmul(a, b, wide)
    assert product.dtype == (np.float32 if wide else device.dtype)
    exact_a, exact_b = (to_host(x).astype(float) for x in (a, b))
    size = (abs(exact_a) @ abs(exact_b)).max()
    assert product.shape == (exact_a @ exact_b).shape
    assert (
        abs(to_host(product).astype(float) - exact_a @ exact_b).max() <= TOLERANCES[device.precision] * size
    )


def test_long_sums_are_in_float32(device):
    ones = device.xp.asarray(np.ones((8, 70_001), device.dtype))
    assert (to_host(matmul(ones, ones.T, wide=True)) == 70_001).all()
    x = np.random.default_rng(0).normal(size=(8, 70_001)).astype(device.dtype)
    there, exact = device.xp.asarray(x / 4, device.dtype), x.astype(float) @ x.astype(float).T / 16
    assert gap(matmul(there, there.T), exact) <= max(ml_dtypes.finfo(device.dtype).eps, 1e-4)


def test_tf32_is_used_only_when_asked_for():
    if "tf32" not in precisions("cuda"):
        pytest.skip("needs a GPU that has tf32")
    x, gaps = np.random.default_rng(0).normal(size=(512, 512)).astype(np.float32), {}
    for precision in ("tf32", "fp32"):
        there = open_device("cuda", precision).xp.asarray(x)
        gaps[precision] = gap(matmul(there, there), x.astype(float) @ x)
    assert gaps["fp32"] < 1e-5 < gaps["tf32"] < 2e-3


def test_shapes_that_do_not_fit_are_refused(cupy):
    with pytest.raises(ValueError, match="cannot multiply"):
        matmul(cupy.zeros((2, 3), "float32"), cupy.zeros((4, 2), "float32"))
