"""A strict stand-in for CuPy, over NumPy. It has only the names and arguments that we use.

test_real_wheel.py holds these signatures to the real ones. Names that start with _ are the stand-in's own.
"""

import numpy as np

from cupy import cuda
from cupy._array import ndarray, refuse_bfloat16, unwrap, wrap
from cupy._card import card
from cupy._kernels import RawModule

__all__ = ["RawModule", "cuda", "ndarray"]
__version__ = "14.0.0"
inf = np.inf


def empty(shape, dtype):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[...] = 0xFF  # NaN in every float type
    return wrap(array)


def zeros(shape, dtype):
    return wrap(np.zeros(shape, dtype))


def ones(shape, dtype):
    return wrap(np.ones(shape, dtype))


def ones_like(a):
    return wrap(np.ones_like(unwrap(a)))


def arange(start):
    return wrap(np.arange(start))


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        return a if dtype is None else a.astype(dtype, copy=False)
    return wrap(np.array(a, dtype))


def ascontiguousarray(a, dtype=None):
    if unwrap(a).flags.c_contiguous and dtype in (None, a.dtype):
        return a
    return wrap(np.array(unwrap(a), dtype, order="C"))


def broadcast_to(array, shape):
    return wrap(np.broadcast_to(unwrap(array), shape))


def split(ary, indices_or_sections, axis=0):
    return [wrap(part) for part in np.split(unwrap(ary), indices_or_sections, axis)]


def concatenate(tup, axis=0):
    return wrap(np.concatenate([unwrap(x) for x in tup], axis))


def stack(tup):
    return wrap(np.stack([unwrap(x) for x in tup]))


def where(condition, x, y):
    if not isinstance(condition, ndarray):
        raise TypeError("where takes a CuPy array as its condition")
    x, y = (v.astype("float32") if getattr(v, "dtype", np.dtype(int)).kind == "V" else v for v in (x, y))
    return wrap(np.where(*map(unwrap, (condition, x, y))))


def einsum(*operands, **kwargs):
    refuse_bfloat16("einsum", *operands[1:])
    return wrap(np.array(np.einsum(operands[0], *map(unwrap, operands[1:]), **kwargs)))


def flip(a, axis=None):
    return wrap(np.flip(unwrap(a), axis))


def ix_(*args):
    return tuple(map(wrap, np.ix_(*map(unwrap, args))))


def get_default_memory_pool():
    return card.pool


class ufunc:
    def __init__(self, function):
        self._function = function

    def __call__(self, *args, out=None):
        with np.errstate(all="ignore"):
            result = self._function(*map(unwrap, args), out=None if out is None else unwrap(out))
        return wrap(result)

    def at(self, a, indices, b):
        refuse_bfloat16("add.at", a)
        self._function.at(unwrap(a), a._index(indices), unwrap(b))


add, multiply, exp, log, sqrt, tanh, sign, maximum, isfinite = map(
    ufunc, (np.add, np.multiply, np.exp, np.log, np.sqrt, np.tanh, np.sign, np.maximum, np.isfinite)
)
sin, cos, minimum, copysign = map(ufunc, (np.sin, np.cos, np.minimum, np.copysign))
