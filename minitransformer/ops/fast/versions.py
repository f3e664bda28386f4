"""How a fast version registers under its plain op, and what several of them share."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd import Array
from autograd.ops import Function, Op

LABEL = "cpu"


def fast(op: Op, when: Callable[..., bool]) -> Callable[[Function], Function]:
    """Whatever the version was not made for goes to the plain op."""

    def applies(*args: Any, **options: Any) -> bool:
        x = args[0] if args else None
        return isinstance(x, np.ndarray) and x.dtype.char in "fd" and x.size > 0 and when(*args, **options)

    return op.register(LABEL, applies)


def alike(x: Array, *others: Array) -> bool:
    return all(isinstance(other, np.ndarray) and other.dtype == x.dtype for other in others)


def sum_rows(rows: Array) -> Array:
    """(N, D) -> (N,). BLAS adds up short rows faster than NumPy does."""
    return rows @ _ones(rows.shape[1], rows.dtype)


@functools.lru_cache(maxsize=256)
def _ones(count: int, dtype: Any) -> Array:
    return np.ones(count, dtype)


def risky(sums: Array) -> Array:
    """Which sums of exp(x) are so near overflow or underflow that x needs a shift by its maximum?"""
    return ~((sums > 1e-20) & (sums < 1e25))
