"""The feed-forward network, with bias and ReLU in one pass each way."""

from autograd import Array, Backward, Grads, is_frozen, matmul
from autograd.tape import adds_in_place
from minitransformer import ops
from minitransformer.cuda.launch import PACK, Kernel, ceiling, contiguous, threads_for
from minitransformer.cuda.totals import (
    NO_TOTALS,
    Totals,
    add_product,
    blocks_to_sum,
    for_kernel,
    input_gradient,
)
from minitransformer.cuda.versions import fused
from minitransformer.ops.rows import as_rows

_add_bias = Kernel("feed_forward.cu", "add_bias")
_add_bias_backward = Kernel("feed_forward.cu", "add_bias_backward")


def _fits(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> bool:
    return b1.shape == w1.shape[1:] and b2.shape == w2.shape[1:]


@fused(ops.feed_forward, "9b46142d", _fits)
def feed_forward(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> tuple[Array, Backward]:
    rows, shape = as_rows(x), x.shape
    hidden = _finish(matmul(rows, w1), b1, relu=True)
    y = _finish(matmul(hidden, w2), b2, relu=False)

    @adds_in_place
    def backward(dy: Array, totals: Totals = NO_TOTALS) -> Grads:
        dy = as_rows(contiguous(dy, hidden.dtype))
        dw2 = None if is_frozen(w2) else add_product(hidden.T, dy, totals.get(3), wide=True)
        db2 = _bias_gradient(dy, None, totals.get(4))
        dhidden = matmul(dy, w2.T)
        db1 = _bias_gradient(dhidden, hidden, totals.get(2))
        dw1 = None if is_frozen(w1) else add_product(rows.T, dhidden, totals.get(1), wide=True)
        return input_gradient(dhidden, w1, totals.get(0), shape), dw1, db1, dw2, db2

    return y.reshape(*shape[:-1], -1), backward


def _finish(y: Array, bias: Array, relu: bool) -> Array:
    rows, width = y.shape
    threads = threads_for(width)
    _add_bias(
        (ceiling(rows, 4), ceiling(width, threads * PACK)), threads, y, contiguous(bias), rows, width, relu
    )
    return y


def _bias_gradient(dy: Array, hidden: Array | None, total: Array | None) -> Array | None:
    rows, width = dy.shape
    threads = threads_for(width)
    across = ceiling(width, threads * PACK)
    total, dbias = for_kernel(total, (width,))
    _add_bias_backward(
        (blocks_to_sum(rows, across * threads), across), threads, dy, hidden, total, rows, width
    )
    return dbias
