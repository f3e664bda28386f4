"""Softmax with no search for each row's maximum, which is slow over short rows and seldom needed."""

import numpy as np

from autograd import Array, Backward, Grads
from minitransformer.ops.fast.versions import fast, risky, sum_rows
from minitransformer.ops.rows import as_rows, row_dot
from minitransformer.ops.softmax import log_sum_exp, softmax

BLOCK_VALUES = 1 << 17  # half a megabyte, which stays in the cache


def _fits(x: Array, mask: Array | None = None) -> bool:
    if mask is None:
        return x.ndim > 0
    return (
        isinstance(mask, np.ndarray) and mask.dtype == bool and np.broadcast(x, mask).shape == x.shape != ()
    )


@fast(softmax, _fits)
def unshifted_softmax(x: Array, mask: Array | None = None) -> tuple[Array, Backward]:
    with np.errstate(all="ignore"):
        y = np.exp(x, order="C")
        if mask is not None:
            y *= mask.astype(y.dtype)
        sums = sum_rows(as_rows(y)).reshape(y.shape[:-1])
        y *= (1 / sums)[..., None]
    if (again := risky(sums)).any():  # these rows alone, so that no row depends on its neighbours
        y[again] = softmax.plain(x[again], None if mask is None else np.broadcast_to(mask, x.shape)[again])[0]

    def backward(dy: Array) -> Grads:
        dx = dy - row_dot(dy, y)
        dx *= y
        return (dx,)

    return y, backward


@fast(log_sum_exp, lambda x: x.ndim == 2)
def blocked_log_sum_exp(x: Array) -> tuple[Array, Backward]:
    step = max(1, BLOCK_VALUES // x.shape[1])
    with np.errstate(all="ignore"):
        sums = np.concatenate([sum_rows(np.exp(x[row : row + step])) for row in range(0, len(x), step)])
        y = np.log(sums)[:, None]
    if (again := risky(sums)).any():
        y[again] = log_sum_exp.plain(x[again])[0]
    return y, lambda dy: (dy * np.exp(x - y),)
