"""Positional encoding (section 3.5)."""

import functools

import numpy as np

from autograd import Array


@functools.lru_cache(maxsize=64)
def sinusoids(length: int, width: int) -> Array:
    """PE[p, 2i] = sin(p / 10000^(2i / width)), and PE[p, 2i + 1] is the cosine of the same angle."""
    column = np.arange(width)
    angles = np.arange(length)[:, None] / 10000 ** ((column - column % 2) / width)  # (length, width)
    table = np.where(column % 2 == 0, np.sin(angles), np.cos(angles))
    table.flags.writeable = False  # every caller shares it
    return table
