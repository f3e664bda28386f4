"""The feed-forward network, with bias and ReLU in one pass each way."""

from autograd import Array, Backward, Grads
from minitransformer import ops
from minitransformer.cuda.launch import PACK, Kernel, ceiling, contiguous, threads_for
from minitransformer.cuda.shares import add_shares, new_shares
from minitransformer.cuda.versions import fused
from minitransformer.ops.rows import as_rows

_add_bias = Kernel("feed_forward.cu", "add_bias")
_add_bias_backward = Kernel("feed_forward.cu", "add_bias_backward")


def _fits(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> bool:
    return b1.shape == w1.shape[1:] and b2.shape == w2.shape[1:]


@fused(ops.feed_forward, "44c50c0a", _fits)
def feed_forward(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> tuple[Array, Backward]:
    hidden, first_backward = ops.linear.raw(x, w1)
    _finish(hidden, b1, relu=True)
    y, second_backward = ops.linear.raw(hidden, w2)
    _finish(y, b2, relu=False)

    def backward(dy: Array) -> Grads:
        dy = contiguous(dy, hidden.dtype)
        dhidden, dw2, _ = second_backward(dy)
        db1 = _bias_gradient(dhidden, hidden)
        dx, dw1, _ = first_backward(dhidden)
        return dx, dw1, db1, dw2, _bias_gradient(dy, None)

    return y, backward


def _finish(y: Array, bias: Array, relu: bool) -> None:
    rows, width = as_rows(y).shape
    threads = threads_for(width)
    _add_bias(
        (ceiling(rows, 4), ceiling(width, threads * PACK)), threads, y, contiguous(bias), rows, width, relu
    )


def _bias_gradient(dy: Array, hidden: Array | None) -> Array:
    rows, width = as_rows(dy).shape
    threads, shares = threads_for(width), new_shares(rows, width)
    _add_bias_backward(
        (len(shares), ceiling(width, threads * PACK)), threads, dy, hidden, shares, rows, width
    )
    return add_shares(shares)
