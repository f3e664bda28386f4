"""Check backward functions against finite differences."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd.arrays import Array, array_module, is_array
from autograd.tape import no_grad
from autograd.tensor import Tensor


class GradcheckError(AssertionError):
    """A backward pass disagrees with finite differences."""


def gradcheck(
    function: Callable[..., Any], *inputs: Any, step: float = 1e-6, rtol: float = 1e-5, atol: float = 1e-7
) -> bool:
    """Compare the gradients of `function(*inputs)` with (f(x + step) - f(x - step)) / (2 step).

    Every entry of every float array, tensor or NumPy scalar is checked, on a float64 copy, against every
    tensor that comes back. Other inputs, such as a rate of 0.1, are passed on as they are.
    Returns True, or raises GradcheckError.
    """
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
        inputs = tuple(inputs[0])
    args = [_as_leaves(x) for x in inputs]
    leaves = [(position, x) for position, arg in enumerate(args) for x in _float_tensors(arg)]
    outputs = _float_tensors(function(*args))
    if not leaves or not outputs:
        raise ValueError("gradcheck needs a float array or Tensor, and a function that returns a Tensor")

    # A plain sum would hide mistakes: the sum of a softmax is always 1. So weigh the outputs at random.
    rng = np.random.default_rng(0)
    weights = [array_module(y.data).asarray(rng.standard_normal(y.shape)) for y in outputs]
    terms = [(y * weight).sum() for y, weight in zip(outputs, weights, strict=True) if y.requires_grad]
    if terms:
        sum(terms[1:], terms[0]).backward()

    def nudged(x: Tensor, entry: tuple[int, ...], by: float) -> list[Array]:
        before = float(x.data[entry])
        x.data[entry] = before + by
        with no_grad():
            values = [y.data.copy() for y in _float_tensors(function(*args))]
        x.data[entry] = before
        return values

    for position, x in leaves:
        for entry in np.ndindex(x.shape):
            sides = zip(nudged(x, entry, step), nudged(x, entry, -step), weights, strict=True)
            expected = sum(float(((up - down) * weight).sum()) for up, down, weight in sides) / (2 * step)
            found = 0.0 if x.grad is None else float(x.grad[entry])
            if not abs(found - expected) <= atol + rtol * abs(expected):  # so that NaN fails too
                raise GradcheckError(
                    f"input {_describe(function, position)}, entry {entry}: "
                    f"backward gave {found:.9g}, finite differences give {expected:.9g}"
                )
    return True


def _as_leaves(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return getattr(x, "_make", type(x))(map(_as_leaves, x))  # a named tuple has the first
    if isinstance(x, dict):
        return {key: _as_leaves(value) for key, value in x.items()}
    is_numeric = isinstance(x, Tensor | np.generic) or is_array(x)
    is_float = is_numeric and x.dtype.kind in "fV"  # bfloat16 is a V
    return Tensor(Tensor(x).data.astype("float64"), requires_grad=True) if is_float else x


def _float_tensors(x: Any) -> list[Tensor]:
    """Those in x, however it is nested. An op's extras are plain arrays, so they are not among them."""
    if isinstance(x, list | tuple | dict):
        return [y for item in (x.values() if isinstance(x, dict) else x) for y in _float_tensors(item)]
    return [x] if isinstance(x, Tensor) and x.dtype.kind in "fV" else []


def _describe(function: Callable[..., Any], position: int) -> str:
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return f"{position} ({names[position]})" if position < len(names) else str(position)
