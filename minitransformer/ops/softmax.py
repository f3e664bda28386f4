"""Softmax, with a mask."""

from autograd import Array, Backward, Grads, array_module, op
from autograd.arrays import widen
from minitransformer.ops.checks import checked_mask
from minitransformer.ops.rows import row_dot, row_max, row_sum


@op
def softmax(x: Array, mask: Array | None = None) -> tuple[Array, Backward]:
    """Softmax over the last axis. Where the boolean `mask` is False the result is exactly 0.

    Forward:   y_i = exp(x_i) / Σ_k exp(x_k).  Subtracting the row's maximum changes nothing, and
               keeps exp from overflowing.
    Backward:  by the quotient rule, ∂y_i/∂x_j = y_i (δ_ij - y_j).  So
               dx_j = Σ_i dy_i y_i (δ_ij - y_j) = y_j (dy_j - Σ_i dy_i y_i).

    Only y is kept. A masked entry has y = 0, and so gets no gradient.
    """
    xp, dtype, x = array_module(x), x.dtype, widen(x)
    if mask is not None:
        x = xp.where(checked_mask(mask, x), x, -xp.inf)  # exp(-inf) is exactly 0
    top = row_max(x)
    y = x - xp.where(top == -xp.inf, 0, top)  # a wholly masked row would give -inf - -inf = NaN
    xp.exp(y, out=y)
    y *= 1 / xp.maximum(row_sum(y), 1)  # any other row holds exp(0) = 1, so only that row's 0 is raised
    y = y.astype(dtype, copy=False)

    def backward(dy: Array) -> Grads:
        dx = dy - row_dot(dy, y).astype(dy.dtype, copy=False)
        dx *= y
        return (dx,)

    return y, backward


@op
def log_sum_exp(x: Array) -> tuple[Array, Backward]:
    """log Σ exp(x) over the last axis, which is kept. x minus this is the log of its softmax.

    Backward:  the derivative in x_j is exp(x_j) / Σ exp(x) = exp(x_j - y), the softmax itself.
    """
    xp, top = array_module(x), x.max(-1, keepdims=True)
    y = top + xp.log(row_sum(xp.exp(x - top))).astype(x.dtype, copy=False)
    return y, lambda dy: (dy * xp.exp(x - y),)
