"""Check backward functions against finite differences."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd.arrays import array_module, is_array
from autograd.tape import no_grad
from autograd.tensor import Tensor


class GradcheckError(AssertionError):
    """A backward pass disagrees with finite differences."""


def gradcheck(
    function: Callable[..., Any], *inputs: Any, step: float = 1e-6, rtol: float = 1e-5, atol: float = 1e-7
) -> bool:
    """Compare the gradients of `function(*inputs)` with (f(x + step) - f(x - step)) / (2 step).

    Every entry of every float array, and of every tensor that requires a gradient, is checked, on a
    float64 copy. Other inputs are passed on as they are. Returns True, or raises GradcheckError.
    """
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
        inputs = tuple(inputs[0])
    args = [Tensor(Tensor(x).data.astype("float64"), True) if _is_checked(x) else x for x in inputs]
    checked = [position for position, x in enumerate(inputs) if _is_checked(x)]
    if not checked:
        raise ValueError("gradcheck needs a float array, or a Tensor with requires_grad=True")

    def output() -> Tensor:
        result = function(*args)
        return result[0] if isinstance(result, tuple) else result  # extras have no gradient

    # A plain sum would hide mistakes: the sum of a softmax is always 1. So weigh the outputs at random.
    y = output()
    weights = array_module(y.data).asarray(np.random.default_rng(0).standard_normal(y.shape))
    y.backward(weights)

    def nudged(x: Tensor, entry: tuple[int, ...], by: float) -> Any:
        before = float(x.data[entry])
        x.data[entry] = before + by
        with no_grad():
            value = output().data.copy()
        x.data[entry] = before
        return value

    for position in checked:
        x = args[position]
        for entry in np.ndindex(x.shape):
            expected = float(((nudged(x, entry, step) - nudged(x, entry, -step)) * weights).sum()) / (
                2 * step
            )
            found = 0.0 if x.grad is None else float(x.grad[entry])
            if not abs(found - expected) <= atol + rtol * abs(expected):  # so that NaN fails too
                raise GradcheckError(
                    f"input {_describe(function, position)}, entry {entry}: "
                    f"backward gave {found:.9g}, finite differences give {expected:.9g}"
                )
    return True


def _is_checked(x: Any) -> bool:
    return x.requires_grad if isinstance(x, Tensor) else is_array(x) and x.dtype.kind == "f"


def _describe(function: Callable[..., Any], position: int) -> str:
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return f"{position} ({names[position]})" if position < len(names) else str(position)
