"""Exercise 05: embeddings and positions."""

import numpy as np

from autograd import Array, Backward, Grads


def embedding(table: Array, ids: Array, scale: float) -> tuple[Array, Backward]:
    """Look up each id's row of the table, and multiply it by `scale`.

    table (V, D), ids (S,) or (B, S) -> y (S, D) or (B, S, D).
    ids holds whole numbers from 0 to V - 1, which may repeat. Id 0 is treated like any other.
    backward(dy) returns (dtable,).
    """
    # BEGIN SOLUTION: compute y
    y = table[ids] * scale
    # END SOLUTION

    def backward(dy: Array) -> Grads:
        # BEGIN SOLUTION
        dtable = np.zeros_like(table)
        np.add.at(dtable, ids, dy * scale)
        # MISTAKE: dtable[ids] += dy * scale
        # HINT: A repeated id counts only once: with an array as the index, += keeps just the last.
        # MISTAKE: np.add.at(dtable, ids, dy)
        # HINT: The forward pass multiplies by scale, so the backward pass must too.
        return (dtable,)
        # END SOLUTION

    return y, backward


def positional_encoding(length: int, width: int) -> Array:
    """The paper's sinusoids (length, width). The width, D, is even, and p and i count from 0.

    PE[p, 2i] = sin(p ω_i)  and  PE[p, 2i + 1] = cos(p ω_i),  where ω_i = 10000^(-2i / D).
    """
    # BEGIN SOLUTION
    angles = np.arange(length)[:, None] * 10000.0 ** (-np.arange(0, width, 2) / width)  # (length, D / 2)
    # MISTAKE: angles = np.arange(length)[:, None] * 10000.0 ** (-np.arange(width // 2) / width)
    # HINT: The exponent has 2i, where i counts pairs of columns. You have i.
    # MISTAKE: angles = np.arange(length)[:, None] * 10000.0 ** (-2 * np.arange(0, width, 2) / width)
    # HINT: The exponent has 2i, where i counts pairs of columns. You doubled the column's own number.
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(length, width)
    # MISTAKE: return np.hstack([np.sin(angles), np.cos(angles)])
    # HINT: You have all the sines, then all the cosines. They must alternate.
    # END SOLUTION


def rotary(x: Array, start: int) -> tuple[Array, Backward]:
    """A variant: rotary positions, which turn each query and key instead of adding to it.

    x (B, T, D) -> y (B, T, D), and D is even. Row t, counted from 0, stands at position p = start + t.
    Its pair (a, b) = (x[..., t, 2i], x[..., t, 2i + 1]) is turned by the angle θ = p ω_i, with the ω_i of
    `positional_encoding`:

        y[..., t, 2i] = a cos θ - b sin θ        y[..., t, 2i + 1] = a sin θ + b cos θ

    backward(dy) returns (dx,).
    """
    # BEGIN SOLUTION: compute y
    _, length, width = x.shape
    positions = start + np.arange(length)
    # MISTAKE: positions = np.arange(length)
    # HINT: The first row stands at position `start`, not at 0.
    angles = positions[:, None] * 10000.0 ** (-np.arange(0, width, 2) / width)  # (T, D / 2)

    def turn(rows: Array, by: Array) -> Array:
        a, b = rows[..., 0::2], rows[..., 1::2]
        pairs = a * np.cos(by) - b * np.sin(by), a * np.sin(by) + b * np.cos(by)
        return np.stack(pairs, axis=-1).reshape(rows.shape)

    y = turn(x, angles)
    # MISTAKE: y = turn(x, -angles)
    # HINT: The pairs turn the wrong way. Look at the signs of the sines.
    # END SOLUTION

    def backward(dy: Array) -> Grads:
        # BEGIN SOLUTION
        return (turn(dy, -angles),)
        # MISTAKE: return (turn(dy, angles),)
        # HINT: dy turns the same way as x did. As in a linear layer, the backward pass needs the transpose.
        # END SOLUTION

    return y, backward
