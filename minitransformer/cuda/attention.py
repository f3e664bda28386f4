"""Attention as one kernel each way. Long sentences, and dropout on the weights, go to the plain op."""

import cupy

from autograd import Array, Backward, Grads
from minitransformer import ops
from minitransformer.cuda.launch import Kernel, ceiling, contiguous, most_shared_bytes
from minitransformer.cuda.softmax import mask_and_strides, mask_fits
from minitransformer.cuda.versions import fused
from minitransformer.ops.dropout import Key

_forward = Kernel("attention.cu", "attention")
_backward = Kernel("attention.cu", "attention_backward")


def _shared_bytes(queries: int, keys: int, d_k: int, d_v: int, score_tiles: int) -> int:
    def tile(rows: int, columns: int) -> int:  # as Tile lays it out
        return 16 * ceiling(rows, 4) * (4 * ceiling(columns, 4) + 1)

    return 2 * tile(max(queries, keys), max(d_k, d_v)) + score_tiles * tile(queries, keys)


def _fits(
    q: Array, k: Array, v: Array, mask: Array | None = None, rate: float = 0.0, key: Key | None = None
) -> bool:
    return (
        q.ndim == k.ndim == v.ndim == 4
        and isinstance(key, tuple | None)
        and (rate == 0 or (key is None and 0 < rate < 1))
        and (*q.shape[:2], v.shape[2], q.shape[3]) == k.shape == (*v.shape[:3], q.shape[3])
        and mask_fits(mask, (*q.shape[:3], k.shape[2]))
        and _shared_bytes(q.shape[2], k.shape[2], k.shape[3], v.shape[3], 2) <= most_shared_bytes()
    )


@fused(ops.attention, "f79674b9", _fits)
def attention(
    q: Array, k: Array, v: Array, mask: Array | None = None, rate: float = 0.0, key: Key | None = None
) -> tuple[Array, Backward, Array]:
    (batch, heads, queries, d_k), (keys, d_v) = q.shape, v.shape[2:]
    sizes = queries, keys, d_k, d_v
    launch = batch * heads, 128 if max(queries, keys) <= 48 else 256
    q, k, v = (contiguous(x.swapaxes(1, 2)) for x in (q, k, v))  # in training, this undoes a view
    y, weights = (
        cupy.empty((batch, queries, heads, d_v), q.dtype),
        cupy.empty((batch, heads, queries, keys), q.dtype),
    )
    _forward(
        *launch,
        q,
        k,
        v,
        y,
        weights,
        heads,
        *sizes,
        *mask_and_strides(mask),
        shared_bytes=_shared_bytes(*sizes, 1),
    )

    def backward(dy: Array) -> Grads:
        dy, grads = contiguous(dy.swapaxes(1, 2), q.dtype), [cupy.empty(x.shape, x.dtype) for x in (q, k, v)]
        _backward(*launch, q, k, v, weights, dy, *grads, heads, *sizes, shared_bytes=_shared_bytes(*sizes, 2))
        return tuple(grad.swapaxes(1, 2) for grad in grads)

    return y.swapaxes(1, 2), backward, weights
