"""Sums along the rows and columns of an array, in at least float32.

einsum does these several times faster than `.sum()` when rows are short, and needs no temporary.
"""

from autograd import Array, array_module
from autograd.arrays import widen


def as_rows(x: Array) -> Array:
    """(..., D) -> (N, D): one row for each token."""
    return x.reshape(-1, x.shape[-1])


def row_sum(x: Array) -> Array:
    """x.sum(-1, keepdims=True)"""
    return array_module(x).einsum("...i->...", widen(x))[..., None]


def row_dot(x: Array, y: Array) -> Array:
    """(x * y).sum(-1, keepdims=True)"""
    return array_module(x).einsum("...i,...i->...", widen(x), widen(y))[..., None]


def column_sum(x: Array) -> Array:
    """(..., D) -> (D,): the sum over all tokens."""
    return array_module(x).einsum("ni->i", as_rows(widen(x)))
