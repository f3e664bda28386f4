"""Attention as one kernel each way, for any length. Dropout on the weights goes to the plain op."""

import itertools
from collections.abc import Iterator
from typing import Any

import cupy

from autograd import Array, Backward, Grads
from minitransformer import ops
from minitransformer.cuda.launch import FLOAT32, WARP, Kernel, ceiling, contiguous, most_shared_bytes
from minitransformer.cuda.softmax import mask_and_strides, mask_fits
from minitransformer.cuda.versions import fused
from minitransformer.ops.dropout import Key

_forward = Kernel("attention.cu", "attention")
_backward = Kernel("attention.cu", "attention_backward")

TILE, TEAM = 32, 4  # as in the kernels
WIDEST = 256  # a wider head would need more threads than a block has registers for


def _shared_bytes(*widths: int) -> int:
    """For a tile of each width, as tiles.cuh lays them out, and a float for each query."""
    return 4 * TILE * (1 + sum(4 * ceiling(width, 4) + 1 for width in widths))


def _fits(
    q: Array, k: Array, v: Array, mask: Array | None = None, rate: float = 0.0, key: Key | None = None
) -> bool:
    return (
        q.ndim == k.ndim == v.ndim == 4
        and isinstance(key, tuple | None)
        and (rate == 0 or (key is None and 0 < rate < 1))
        and (*q.shape[:2], v.shape[2], q.shape[3]) == k.shape == (*v.shape[:3], q.shape[3])
        and mask_fits(mask, (*q.shape[:3], k.shape[2]))
        and max(k.shape[3], v.shape[3]) <= WIDEST
        and _shared_bytes(*(k.shape[3], v.shape[3], TILE) * 2) <= most_shared_bytes()
    )


@fused(ops.attention_output, "d47088fa", _fits)
def attention_output(
    q: Array, k: Array, v: Array, mask: Array | None = None, rate: float = 0.0, key: Key | None = None
) -> tuple[Array, Backward]:
    (batch, heads, queries, d_k), (keys, d_v) = q.shape, v.shape[2:]
    rest = heads, queries, keys, d_k, d_v, *mask_and_strides(mask)
    # A team for each query of a tile, and a thread for each of its patches.
    threads = max(TILE * TEAM, WARP * ceiling(TILE // 4 * ceiling(max(d_k, d_v), 4), WARP))
    (q, k, v), strides = zip(*map(by_token, (q, k, v)), strict=True)
    y = cupy.empty((batch, queries, heads, d_v), q.dtype)
    log_totals, strides = cupy.empty((batch, heads, queries), FLOAT32), (*strides, heads * d_v)
    blocks, room = (batch * heads, ceiling(queries, TILE)), _shared_bytes(d_k, d_k, d_v, TILE)
    _forward(blocks, threads, q, k, v, y, log_totals, *strides, *rest, shared_bytes=room)

    def backward(dy: Array) -> Grads:
        dy, dy_stride = by_token(dy.astype(q.dtype, copy=False))
        grads, grad_strides = zip(*_side_by_side([q.shape, k.shape, v.shape], q.dtype), strict=True)
        dq_so_far = cupy.empty(q.size, FLOAT32) if keys > TILE else None
        arguments = q, k, v, y, dy, log_totals, *grads, dq_so_far, *strides, dy_stride, *grad_strides, *rest
        _backward(batch * heads, threads, *arguments, shared_bytes=_shared_bytes(*(d_k, d_v, TILE) * 2))
        return grads

    return y.swapaxes(1, 2), backward


def by_token(x: Array) -> tuple[Array, int]:
    """x (B, H, T, d) with each token's heads in one run, and the values from one token to the next."""
    (_, heads, length, width), size, stride = x.shape, x.dtype.itemsize, x.strides[2]
    if x.strides == (length * stride, width * size, stride, size):  # as it is throughout training
        return x, stride // size
    return contiguous(x.swapaxes(1, 2)).swapaxes(1, 2), heads * width


def _side_by_side(shapes: list[tuple[int, ...]], dtype: Any) -> Iterator[tuple[Array, int]]:
    """New arrays, as `by_token` gives them. Those of one shape share their rows, as heads.py likes them."""
    for (batch, heads, length, width), alike in itertools.groupby(shapes):
        count = len(list(alike))
        together = cupy.empty((batch, length, count, heads, width), dtype).transpose(2, 0, 3, 1, 4)
        yield from ((together[n], count * heads * width) for n in range(count))
