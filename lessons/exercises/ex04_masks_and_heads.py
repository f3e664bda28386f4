"""Exercise 04: masks and heads.

A mask is a boolean array, which is True where a query may see a key.
"""

import numpy as np

from autograd import Array, Backward, Grads

PAD = 0


def causal_mask(length: int) -> Array:
    """The mask (length, length) that hides the future: query t may see keys 0 to t, itself included."""
    # BEGIN SOLUTION
    return np.arange(length)[None, :] <= np.arange(length)[:, None]
    # MISTAKE: return np.tri(length, k=-1, dtype=bool)
    # HINT: The mask is off by one: it hides each position from itself.
    # MISTAKE: return np.tri(length, k=1, dtype=bool)
    # HINT: The mask is off by one: each position can see the next, which is the one that it must predict.
    # MISTAKE: return np.tri(length, dtype=bool).T
    # HINT: This hides the past. Rows are queries, and columns are keys.
    # MISTAKE: return ~np.tri(length, dtype=bool)
    # HINT: Here True means "may see", not "is hidden".
    # END SOLUTION


def padding_mask(ids: Array) -> Array:
    """From whole numbers ids (B, S), the mask (B, 1, 1, S) that hides each PAD from all heads and queries."""
    # BEGIN SOLUTION
    return (ids != PAD)[:, None, None, :]
    # MISTAKE: return (ids == PAD)[:, None, None, :]
    # HINT: Here True means "may see", not "is hidden".
    # END SOLUTION


def masked_attention(q: Array, k: Array, v: Array, mask: Array) -> tuple[Array, Backward]:
    """softmax(Q Kᵀ / √d_k) V for each sentence and head, where a hidden key gets a weight of 0.

    q (B, H, T, d_k), k (B, H, S, d_k), v (B, H, S, d_v) -> y (B, H, T, d_v).
    mask has shape (T, S), (B, 1, 1, S) or (B, H, T, S), and is broadcast to the last of these.

    A query's weights sum to 1 over the keys that it may see. A query that may see none has weights of 0, and
    so gives zeros. backward(dy) returns (dq, dk, dv).
    """
    # BEGIN SOLUTION: compute y
    c = q.shape[-1] ** -0.5
    # MISTAKE: c = 1
    # HINT: The scores are not divided by √d_k.
    scores = np.where(mask, c * q @ k.swapaxes(-1, -2), -np.inf)  # (B, H, T, S)
    # MISTAKE: scores = mask * c * (q @ k.swapaxes(-1, -2))
    # HINT: A score of 0 does not hide a key, since exp(0) is 1.
    # MISTAKE: scores = np.where(mask, c * q @ k.swapaxes(-1, -2), -1e9)
    # HINT: A query that may see no key gets equal weights on all of them. It must get zeros.
    top = scores.max(axis=-1, keepdims=True)
    e = np.exp(scores - np.where(top == -np.inf, 0, top))
    # MISTAKE: e = np.exp(scores - top)
    # HINT: A query that may see no key gives NaN. It must give zeros.
    p = e / np.maximum(e.sum(axis=-1, keepdims=True), 1)  # only a wholly hidden row sums to less than 1
    y = p @ v
    # END SOLUTION

    def backward(dy: Array) -> Grads:
        # BEGIN SOLUTION
        dp = dy @ v.swapaxes(-1, -2)
        da = c * p * (dp - (dp * p).sum(axis=-1, keepdims=True))
        # MISTAKE: da = p * (dp - (dp * p).sum(axis=-1, keepdims=True))
        # HINT: The forward pass divides by √d_k, so dq and dk must be divided by it too.
        return da @ k, da.swapaxes(-1, -2) @ q, p.swapaxes(-1, -2) @ dy
        # END SOLUTION

    return y, backward


def multi_head(x: Array, memory: Array, matrices: list[Array], heads: int, mask: Array) -> Array:
    """Concat(head_1, ..., head_H) W_o, where x gives the queries, and memory the keys and values.

    x (B, T, D), memory (B, S, D) -> y (B, T, D). There is no backward function, and there are no biases.
    matrices is [w_q (D, H * d_k), w_k (D, H * d_k), w_v (D, H * d_v), w_o (H * d_v, D)], and H is `heads`.

    Head h, counted from 0, has the d_k columns of w_q and w_k that start at h * d_k, and the d_v columns of
    w_v that start at h * d_v. Each head is `masked_attention`, with a mask of one of the shapes given there.
    Every query may see at least one key.
    """

    # BEGIN SOLUTION
    def split(rows: Array) -> Array:
        return rows.reshape(*rows.shape[:2], heads, -1).swapaxes(1, 2)  # (B, H, length, d)
        # MISTAKE: return rows.reshape(len(rows), heads, rows.shape[1], -1)
        # HINT: reshape alone deals out the numbers of different tokens to one head. Two axes must swap.

    w_q, w_k, w_v, w_o = matrices
    y, _ = masked_attention(split(x @ w_q), split(memory @ w_k), split(memory @ w_v), mask)
    return y.swapaxes(1, 2).reshape(*x.shape[:2], -1) @ w_o
    # MISTAKE: return y.reshape(*x.shape[:2], -1) @ w_o
    # HINT: To join the heads, undo the split exactly: the axes must swap back before the reshape.
    # END SOLUTION


def sliding_window_attention(q: Array, k: Array, v: Array, window: int) -> tuple[Array, Backward]:
    """A variant, for long texts: query t sees only itself and the window - 1 keys just before it.

    Near the start there are fewer. window is at least 1, and may be more than T. The shapes and the scale
    are those of `masked_attention`, with S = T. backward(dy) returns (dq, dk, dv).
    """
    # BEGIN SOLUTION: return (y, backward)
    distance = np.arange(q.shape[2])[:, None] - np.arange(q.shape[2])  # (T, T)
    return masked_attention(q, k, v, (distance >= 0) & (distance < window))
    # MISTAKE: return masked_attention(q, k, v, (distance >= 0) & (distance <= window))
    # HINT: The window is one too wide. It counts the query's own position.
    # MISTAKE: return masked_attention(q, k, v, abs(distance) < window)
    # HINT: The window also looks into the future.
    # END SOLUTION
