"""Exercise 03: the gradient of attention.

Each op returns (y, backward). backward(dy) takes the gradient of y, and returns a tuple of gradients.
"""

import numpy as np

from autograd import Array, Backward, Grads


def linear(x: Array, w: Array, b: Array) -> tuple[Array, Backward]:
    """Y_no = Σ_i X_ni W_io + b_o.

    x (N, I), w (I, O), b (O,) -> y (N, O).  backward(dy) returns (dx, dw, db), and db has shape (O,).
    """
    # BEGIN SOLUTION: compute y
    y = x @ w + b
    # END SOLUTION

    def backward(dy: Array) -> Grads:
        # BEGIN SOLUTION
        db = dy.sum(axis=0)
        # MISTAKE: db = dy.mean(axis=0)
        # HINT: The bias is used once in each row, and the gradients of several uses add up.
        # MISTAKE: db = dy
        # HINT: No engine undoes the broadcasting here: db must have the shape of b.
        return dy @ w.T, x.T @ dy, db
        # END SOLUTION

    return y, backward


def softmax(a: Array) -> tuple[Array, Backward]:
    """p_j = exp(a_j) / Σ_k exp(a_k), along the last axis.

    a (..., S), with one axis or more -> p of the same shape. Scores may be as large as ±2000.
    backward(dp) returns (da,).
    """
    # BEGIN SOLUTION: compute p
    axis = -1
    # MISTAKE: axis = 0
    # HINT: Softmax runs over the wrong axis. Each row, along the last axis, must sum to 1.
    e = np.exp(a - a.max(axis=axis, keepdims=True))
    # MISTAKE: e = np.exp(a)
    # HINT: exp overflows for large scores. What can you take from a row without changing its weights?
    p = e / e.sum(axis=axis, keepdims=True)
    # END SOLUTION

    def backward(dp: Array) -> Grads:
        # BEGIN SOLUTION
        return (p * (dp - (dp * p).sum(axis=axis, keepdims=True)),)
        # MISTAKE: return (p * (1 - p) * dp,)
        # HINT: That is only the effect of a_j on p_j. It also moves every other weight of its row.
        # MISTAKE: return (p * (dp - (dp * p).sum()),)
        # HINT: Softmax's backward function sums over the whole array, but rows do not affect each other.
        # END SOLUTION

    return p, backward


def attention(q: Array, k: Array, v: Array) -> tuple[Array, Backward]:
    """Y = softmax(Q Kᵀ / √d_k) V, with softmax over each query's S scores.

    q (T, d_k), k (S, d_k), v (S, d_v) -> y (T, d_v).  backward(dy) returns (dq, dk, dv).
    """
    # BEGIN SOLUTION: compute y
    c = q.shape[-1] ** -0.5
    # MISTAKE: c = 1
    # HINT: The scores are not divided by √d_k.
    p, softmax_backward = softmax(c * q @ k.T)  # (T, S)
    y = p @ v
    # END SOLUTION

    def backward(dy: Array) -> Grads:
        # BEGIN SOLUTION
        da: Array = softmax_backward(dy @ v.T)[0]  # (T, S)
        # MISTAKE: da = dy @ v.T
        # HINT: The gradient of the weights went straight to the scores, without passing through softmax.
        return c * da @ k, c * da.T @ q, p.T @ dy
        # MISTAKE: return da @ k, da.T @ q, p.T @ dy
        # HINT: The forward pass divides by √d_k, so dq and dk must be divided by it too.
        # END SOLUTION

    return y, backward


def capped_attention(q: Array, k: Array, v: Array, cap: float) -> tuple[Array, Backward]:
    """A variant, which keeps every score between -cap and cap. With A = Q Kᵀ / √d_k,

        Y = softmax(cap * tanh(A / cap)) V.

    The shapes are those of `attention`, and cap is positive. backward(dy) returns (dq, dk, dv).
    """
    # BEGIN SOLUTION: compute y
    c = q.shape[-1] ** -0.5
    squashed = np.tanh(c * q @ k.T / cap)  # (T, S)
    p, softmax_backward = softmax(cap * squashed)
    y = p @ v
    # END SOLUTION

    def backward(dy: Array) -> Grads:
        # BEGIN SOLUTION
        da = softmax_backward(dy @ v.T)[0] * (1 - squashed**2)
        # MISTAKE: da = softmax_backward(dy @ v.T)[0]
        # HINT: The gradient must also pass back through tanh.
        # MISTAKE: da = softmax_backward(dy @ v.T)[0] * (1 - squashed**2) * cap
        # HINT: cap appears twice in the forward pass: outside tanh, and inside it.
        return c * da @ k, c * da.T @ q, p.T @ dy
        # END SOLUTION

    return y, backward
