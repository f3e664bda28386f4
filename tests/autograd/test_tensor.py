import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autograd import Tensor, concatenate, gradcheck, no_grad

C = np.arange(1.0, 5.0)
EXPRESSIONS = [
    "x + 1", "1 - x", "C - x", "C * x", "2 / x", "x / C", "-x", "+x", "abs(x - 1)", "x ** 3", "2 ** x",
    "x @ C", "C[:3] @ x", "x.T", "x.transpose(1, 2, 0)", "x.transpose((0, -1, 1))", "x.swapaxes(0, -1)",
    "x.reshape(6, 4)", "x.reshape((4, -1))", "x.ravel()", "x.flatten()", "x[:1].squeeze()",
    "x[..., [0, 0, 3]]", "x[x > 1]", "x.sum()", "x.sum(axis=(0, 2), keepdims=True)", "x.mean(axis=-1)",
    "x.mean()", "x.max(axis=1)", "x.min(axis=0, keepdims=True)", "x.var(axis=2)", "x.std()", "sum(x)",
    "x * np.sqrt(64)", "np.float64(2) * x", "x ** x", "x[1, ::-1, None]",
]  # fmt: skip


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_tensors_follow_numpy(expression):
    def function(x):
        return eval(expression, {"x": x, "C": C, "np": np})

    array = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3, 4))
    assert_allclose(function(Tensor(array)).data, function(array), strict=True)
    assert gradcheck(function, array)

    single = Tensor(array.astype(np.float32), requires_grad=True)
    result = function(single)
    result.sum().backward()
    assert result.dtype == single.grad.dtype == np.float32
    assert type(result.data) is type(single.grad) is np.ndarray


def test_elementwise_methods():
    x = np.array([0.25, 4.0])
    for name in ("exp", "log", "sqrt", "tanh"):
        assert_allclose(getattr(Tensor(x), name)().data, getattr(np, name)(x))
    assert_array_equal(Tensor([-1.0, 2.0]).relu().data, [0, 2])
    assert_array_equal(concatenate([Tensor(x), x[:1]]).data, [0.25, 4, 0.25])


def test_a_repeated_index_counts_each_time():
    x = Tensor(np.zeros(3), requires_grad=True)
    x[[0, 0, 2]].sum().backward()
    assert_array_equal(x.grad, [2, 0, 1])


def test_matmul_broadcasts():
    a, b = Tensor(np.ones((4, 3)), requires_grad=True), Tensor(np.ones((1, 3, 3, 3)), requires_grad=True)
    (a @ b).sum().backward()
    assert_array_equal(a.grad, np.full((4, 3), 9.0), strict=True)
    assert_array_equal(b.grad, np.full((1, 3, 3, 3), 4.0), strict=True)


def test_ties_share_the_gradient_of_a_maximum():
    x = Tensor([3.0, 1.0, 3.0], requires_grad=True)
    x.max().backward()
    assert_array_equal(x.grad, [0.5, 0, 0.5])


def test_powers_of_zero_have_finite_gradients():
    x = Tensor([0.0], requires_grad=True)
    (x**0 + x**1 + x**2).backward()
    assert x.grad == [1]


def test_gradient_descent_by_hand():
    w = Tensor([4], requires_grad=True)
    for _ in range(30):
        w.grad = None
        ((w - 1) ** 2).backward()
        with no_grad():
            w -= 0.25 * w.grad
    assert float(w) == pytest.approx(1)


def test_mistakes_are_explained():
    with pytest.raises(TypeError, match="astype"):
        Tensor(np.arange(3), requires_grad=True)
    with pytest.raises(TypeError, match="lose"):
        np.asarray(Tensor([1.0], requires_grad=True))


@pytest.mark.filterwarnings("error")
def test_the_deviation_of_equal_values_has_gradient_zero():
    x = Tensor([[1.0, 1, 1], [0, 0, 3]], requires_grad=True)
    (std := x.std(axis=1)).sum().backward()
    assert_allclose(std.data, [0, 2**0.5])
    assert_allclose(x.grad, np.array([[0, 0, 0], [-1, -1, 2]]) / 18**0.5)


@pytest.mark.filterwarnings("error")
def test_reductions_of_16_bits_are_summed_in_32():
    x = Tensor(np.full(1000, 100, np.float16), requires_grad=True)
    (mean := x.mean()).backward()
    assert (mean.item(), mean.dtype) == (100, np.float16)
    assert_allclose(x.grad, 0.001, rtol=1e-3)
    assert Tensor(np.array([-300, 300] * 500, np.float16)).std().item() == 300
    assert Tensor(np.ones((5000, 2), np.float16)).sum(axis=0).data.tolist() == [5000, 5000]


def test_a_scalar_is_formatted_as_its_number():
    loss = Tensor([1.0, 0.25], requires_grad=True).sum()
    assert (f"{loss:.3f}", f"{loss}", f"{Tensor([0.5]):.0%}") == ("1.250", "1.25", "50%")
