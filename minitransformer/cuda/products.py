"""Every matrix product, on tensor cores. CuPy's own `@` misses them for stacks of matrices, and cannot give
a float32 result from 16 bits.

cuBLAS reads matrices column by column, so it sees each of ours transposed. Since (A B)ᵀ = Bᵀ Aᵀ, we hand it
B and then A, and what it writes is A B row by row.
"""

import math
from typing import NamedTuple

import cupy
import numpy as np
from cupy.cuda import cublas

from autograd import Array
from autograd.arrays import plain_product

TESTED_PRODUCT = "5fc3c01e"  # the fingerprint of `plain_product`: see ops/versions.py

# cuBLAS's codes.
_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14}
_SUM_IN_FP32, _SUM_IN_FP32_FROM_TF32, _ANY_ALGORITHM = 68, 77, -1

_ONE_AND_ZERO = np.array([1, 0], np.float32)  # C = 1 A B + 0 C. They are passed by address
_ONE, _ZERO = _ONE_AND_ZERO[:1].ctypes.data, _ONE_AND_ZERO[1:].ctypes.data
_codes: dict[np.dtype[np.generic], int | None] = {}


class Operand(NamedTuple):
    array: Array
    transposed: int
    leading: int  # values from one stored row to the next
    stride: int  # and from one matrix to the next


def product(a: Array, b: Array, wide: bool = False, tf32: bool = False) -> Array:
    """a @ b, always summed in float32."""
    code = _code(a.dtype)
    if code is None or a.dtype != b.dtype or min(a.ndim, b.ndim) < 2 or 0 in (a.size, b.size):
        return plain_product(a, b, wide)
    (m, k), n = a.shape[-2:], b.shape[-1]
    if k != b.shape[-2]:
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}")
    if a.ndim > 2 and b.ndim == 2:
        return product(a.reshape(-1, k), b, wide, tf32).reshape(*a.shape[:-1], n)

    stack = () if a.ndim == b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = _operand(a, stack), _operand(b, stack)
    c = cupy.empty((*stack, m, n), np.float32 if wide else a.dtype)
    start = cupy.cuda.device.get_cublas_handle(), right.transposed, left.transposed, n, m, k, _ONE
    first, second = ((x.array.data.ptr, code, x.leading) for x in (right, left))
    result = _ZERO, c.data.ptr, _code(c.dtype), n
    method = _SUM_IN_FP32_FROM_TF32 if tf32 and a.dtype == np.float32 else _SUM_IN_FP32, _ANY_ALGORITHM
    if stack:
        cublas.gemmStridedBatchedEx(
            *start, *first, right.stride, *second, left.stride, *result, m * n, math.prod(stack), *method
        )
    else:
        cublas.gemmEx(*start, *first, *second, *result, *method)
    return c


def _code(dtype: np.dtype[np.generic]) -> int | None:
    if dtype not in _codes:  # a dtype is slow to give its name
        _codes[dtype] = _TYPES.get(dtype.name)
    return _codes[dtype]


def _operand(x: Array, stack: tuple[int, ...]) -> Operand:
    """How cuBLAS can read x. It is copied only if neither its rows nor its columns lie in runs."""
    rows, columns = x.shape[-2:]
    if stack:
        x = cupy.broadcast_to(x, (*stack, rows, columns)).reshape(-1, rows, columns)
    stride, down, across = (step // x.dtype.itemsize for step in (0, *x.strides)[-3:])
    if across == 1 and down >= columns and stride >= 0:
        return Operand(x, 0, down, stride)
    if down == 1 and across >= rows and stride >= 0:
        return Operand(x, 1, across, stride)
    return Operand(cupy.ascontiguousarray(x), 0, columns, rows * columns)
