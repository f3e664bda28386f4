"""Exercise 01: attention. There are no gradients yet."""

import numpy as np

from autograd import Array


def softmax(scores: Array) -> Array:
    """Turn scores into weights that sum to 1 along the last axis: p_j = exp(a_j) / Σ_k exp(a_k).

    scores has any shape (..., S), with one axis or more. The result has the same shape.
    Scores may be as large as ±5000, and one row may lie far above another.
    """
    # BEGIN SOLUTION
    axis = -1
    # MISTAKE: axis = 0
    # HINT: Softmax runs over the wrong axis. Each row, along the last axis, must sum to 1.
    # MISTAKE: axis = max(-2, -scores.ndim)
    # HINT: Softmax runs over the wrong axis. Each row, along the last axis, must sum to 1.
    top = scores.max(axis=axis, keepdims=True)
    # MISTAKE: top = 0
    # HINT: exp overflows for large scores. What can you take from a row without changing its weights?
    # MISTAKE: top = scores.max()
    # HINT: One maximum for all rows leaves a low row with 0 / 0. Each row needs its own.
    e = np.exp(scores - top)
    return e / e.sum(axis=axis, keepdims=True)
    # MISTAKE: return e / e.sum()
    # HINT: The whole array sums to 1, but each row must.
    # END SOLUTION


def attention(q: Array, k: Array, v: Array) -> Array:
    """The paper's equation (1): softmax(Q Kᵀ / √d_k) V, with softmax over each query's S scores.

    q (T, d_k), k (S, d_k), v (S, d_v) -> (T, d_v)
    """
    # BEGIN SOLUTION
    scores = q @ k.T / np.sqrt(q.shape[-1])  # (T, S)
    # MISTAKE: scores = q @ k.T
    # HINT: The scores are not divided by √d_k.
    # MISTAKE: scores = q @ k.T / q.shape[-1]
    # HINT: The scores are divided by d_k, not by its square root.
    # MISTAKE: scores = q @ k.T / np.sqrt(v.shape[-1])
    # HINT: d_k is the width of a query and of a key. You used that of a value.
    # MISTAKE: scores = q @ k.T / np.sqrt(len(k))
    # HINT: d_k is the width of a key. You used the number of keys.
    return softmax(scores) @ v
    # MISTAKE: return softmax(scores.T).T @ v
    # HINT: Softmax runs over the wrong axis: over the queries, and not over the keys.
    # END SOLUTION


def cosine_attention(q: Array, k: Array, v: Array, temperature: float) -> Array:
    """A variant, in which no score can grow with the size of the vectors.

    The score of key j for query i is the cosine of the angle between them, divided by `temperature`:

        a_ij = (q_i · k_j) / (|q_i| |k_j| temperature),    where |x| is the Euclidean length.

    There is no √d_k. The rest, and the shapes, are as in `attention`. No row of q or k is zero, so add no
    epsilon. temperature is at least 0.1.
    """
    # BEGIN SOLUTION
    unit_q, unit_k = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (q, k))
    # MISTAKE: unit_q, unit_k = (x / np.linalg.norm(x) for x in (q, k))
    # HINT: You divided by the length of the whole matrix. Each row has a length of its own.
    return softmax(unit_q @ unit_k.T / temperature) @ v
    # MISTAKE: return attention(unit_q / temperature, unit_k, v)
    # HINT: These scores have no √d_k.
    # END SOLUTION
