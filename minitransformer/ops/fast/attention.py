"""Attention whose results lie in memory as (B, T, H, d), so that joining the heads copies nothing."""

import math

import numpy as np

from autograd import Array, Backward, Grads
from autograd.arrays import is_matmul_replaced
from minitransformer.ops.attention import attention
from minitransformer.ops.dropout import Key, dropout
from minitransformer.ops.fast.versions import alike, fast
from minitransformer.ops.softmax import softmax


def _fits(
    q: Array, k: Array, v: Array, mask: Array | None = None, rate: float = 0.0, key: Key | None = None
) -> bool:
    return (
        alike(q, k, v)
        and q.ndim == k.ndim == v.ndim == 4
        and q.shape[:2] == k.shape[:2] == v.shape[:2]
        and not is_matmul_replaced("numpy")
    )


def _joined_product(a: Array, b: Array) -> Array:
    batch, heads, length, _ = a.shape
    joined = np.empty((batch, length, heads, b.shape[-1]), a.dtype)
    return np.matmul(a, b, out=joined.swapaxes(1, 2))


@fast(attention, _fits)
def joined_attention(
    q: Array, k: Array, v: Array, mask: Array | None = None, rate: float = 0.0, key: Key | None = None
) -> tuple[Array, Backward, Array]:
    scale = 1 / math.sqrt(q.shape[-1])
    scores = q @ k.swapaxes(-1, -2)
    scores *= scale
    weights, softmax_backward = softmax.raw(scores, mask)
    kept, dropout_backward = dropout.raw(weights, rate, key)

    def backward(dy: Array) -> Grads:
        dv = _joined_product(kept.swapaxes(-1, -2), dy)
        (dscores,) = softmax_backward(*dropout_backward(dy @ v.swapaxes(-1, -2)))
        dscores *= scale
        return _joined_product(dscores, k), _joined_product(dscores.swapaxes(-1, -2), q), dv

    return _joined_product(kept, v), backward, weights
