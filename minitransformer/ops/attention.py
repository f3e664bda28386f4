"""Scaled dot-product attention (section 3.2.1)."""

import math

from autograd import Array, Backward, Grads, Tensor, matmul, op
from minitransformer.ops.dropout import Key, dropout
from minitransformer.ops.softmax import softmax


@op
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    rate: float = 0.0,
    key: Key | None = None,
    bias: Array | None = None,
) -> tuple[Array, Backward, Array]:
    """softmax(Q Kᵀ / √d_k) V, and as an extra the weights (..., T, S).

    q is (..., T, d_k), k is (..., S, d_k) and v is (..., S, d_v). `mask` is True where a query may see a
    key. A query that may see none gives zeros. `rate` and `key` apply dropout to the weights.

    Forward, in three steps:      Backward, last step first:
      A = Q Kᵀ / √d_k               dV = Pᵀ dY  and  dP = dY Vᵀ    (a product, as in linear.py)
      P = softmax(A)                dA = P * (dP - Σ dP * P)       (softmax.py)
      Y = P V                       dQ = dA K / √d_k  and  dK = dAᵀ Q / √d_k

    T5 adds a learned `bias` to A. A sum hands its gradient to both terms, so dbias = dA.
    """
    scale = 1 / math.sqrt(q.shape[-1])
    scores = matmul(q, k.swapaxes(-1, -2))  # (..., T, S)
    scores *= scale
    weights, softmax_backward = softmax.raw(scores if bias is None else scores + bias, mask)
    kept, dropout_backward = dropout.raw(weights, rate, key)
    y = matmul(kept, v)  # (..., T, d_v)

    def backward(dy: Array) -> Grads:
        dv = matmul(kept.swapaxes(-1, -2), dy)  # (..., S, d_v)
        (dweights,) = dropout_backward(matmul(dy, v.swapaxes(-1, -2)))  # (..., T, S)
        (dscores,) = softmax_backward(dweights)
        dproduct = dscores * scale  # of Q Kᵀ
        dq, dk = matmul(dproduct, k), matmul(dproduct.swapaxes(-1, -2), q)
        return (dq, dk, dv) if bias is None else (dq, dk, dv, None, None, None, dscores)

    return y, backward, weights


@op
def attention_output(
    q: Array, k: Array, v: Array, mask: Array | None = None, rate: float = 0.0, key: Key | None = None
) -> tuple[Array, Backward]:
    """`attention` without the extra. A fast version of this need never hold all T x S weights at once."""
    y, backward, *_ = attention.raw(q, k, v, mask, rate, key)
    return y, backward


def biased_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    mask: Array | None = None,
    rate: float = 0.0,
    key: Key | None = None,
) -> tuple[Tensor, Array]:
    """`attention`, with its bias first."""
    return attention(q, k, v, mask, rate, key, bias)
