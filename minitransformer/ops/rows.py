"""Work along the rows and columns of an array. Sums are in at least float32.

einsum does them several times faster than `.sum()` when rows are short, and needs no temporary.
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


def row_max(x: Array) -> Array:
    """x.max(-1, keepdims=True). NumPy is slow along short rows, so those are first turned into columns."""
    if x.shape[-1] > 64:
        return x.max(-1, keepdims=True)
    return as_rows(x).T.copy().max(0).reshape(*x.shape[:-1], 1)


def column_sum(x: Array) -> Array:
    """(..., D) -> (D,): the sum over all tokens."""
    return array_module(x).einsum("ni->i", as_rows(widen(x)))


def column_dot(x: Array, y: Array) -> Array:
    """column_sum(x * y)"""
    return array_module(x).einsum("ni,ni->i", as_rows(widen(x)), as_rows(widen(y)))


def add_rows(table: Array, ids: Array, rows: Array) -> None:
    """table[ids] += rows, but an id that occurs twice gets both rows. `add.at` is quick only on one axis."""
    xp, width = array_module(table), table.shape[1]
    places = ids.astype("int64").reshape(-1, 1) * width + xp.arange(width)  # (N, D)
    xp.add.at(table.reshape(-1), places.ravel(), rows.ravel())
