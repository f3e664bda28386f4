"""Rotary positions (Su et al., 2021): each query and key is turned by an angle that follows its position."""

import functools
from typing import Any

import numpy as np

from autograd import Array, Backward, array_module, op
from autograd.arrays import widen
from minitransformer.ops.heads import join, split


@op
def rotate(
    x: Array, start: int = 0, base: float = 10_000.0, slower: tuple[float, ...] = (1,)
) -> tuple[Array, Backward]:
    """Turn x (B, H, T, d), whose first token is at position `start`.

    Take columns 2i and 2i + 1 as one complex number. Multiplying it by e^(iθ) turns it by θ.

    Forward:   y = x e^(iθ),  where θ = position / base^(2i / d).  If a query is turned by θ and a key by φ,
               their dot product depends only on θ - φ, and so on how far apart they are.
    Backward:  y = R x for a rotation R, so dx = Rᵀ dy. A rotation's transpose turns back: dx = dy e^(-iθ).

    `slower` divides each pair's angle, which stretches a model over a longer text than it was trained on.
    """
    xp, (_, heads, length, width) = array_module(x), x.shape
    turns = turns_of(xp, start, length, heads, width, base, slower, np.result_type(widen(x[:0]).dtype, "F"))

    def turned(values: Array, by: Array) -> Array:
        rows = xp.ascontiguousarray(widen(join(values)))  # (B, T, H * d)
        return split((rows.view(by.dtype) * by).view(rows.dtype).astype(values.dtype, copy=False), heads)

    return turned(x, turns), lambda dy: (turned(dy, turns.conj()),)


@functools.lru_cache(maxsize=64)
def turns_of(
    xp: Any, start: int, length: int, heads: int, width: int, base: float, slower: Any, dtype: np.dtype
) -> Array:
    """e^(iθ), the same for each head: (T, H * d / 2)."""
    angles = np.arange(start, start + length)[:, None] / base ** (np.arange(0, width, 2) / width) / slower
    return xp.asarray(np.tile(np.exp(1j * angles), heads).astype(dtype))
