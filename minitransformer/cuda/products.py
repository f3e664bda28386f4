"""Every matrix product, on tensor cores. CuPy's own `@` misses them for stacks of matrices, and cannot give
a float32 result from 16 bits.

cuBLAS reads matrices column by column, so it sees each of ours transposed. Since (A B)ᵀ = Bᵀ Aᵀ, we hand it
B and then A, and what it writes is A B row by row.
"""

import functools
import math

import cupy
import numpy as np
from cupy.cuda import cublas

from autograd import Array
from autograd.arrays import plain_product
from minitransformer.cuda.launch import FLOAT32

TESTED_PRODUCT = "5fc3c01e"  # the fingerprint of `plain_product`: see ops/fast/versions.py

# cuBLAS's codes.
_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14}
_SUM_IN_FP32, _SUM_IN_FP32_FROM_TF32, _ANY_ALGORITHM = 68, 77, -1
_NO_16_BIT_SUMS = 16  # a math mode. By default, it may add up the parts of a long sum in the result's type

_ONE_AND_ZERO = np.array([1, 0], np.float32)  # C = 1 A B + beta C. They are passed by address
_ONE, _ZERO = _ONE_AND_ZERO[:1].ctypes.data, _ONE_AND_ZERO[1:].ctypes.data


def product(a: Array, b: Array, wide: bool = False, total: Array | None = None, tf32: bool = False) -> Array:
    """a @ b, always summed in float32. Given a contiguous `total` of the result's size, it adds to that."""
    dtype, a_shape, b_shape = a.dtype, a.shape, b.shape
    code = _code(dtype)
    if code is None or dtype != b.dtype or len(a_shape) < 2 or len(b_shape) < 2 or 0 in a_shape + b_shape:
        c = plain_product(a, b, wide)
        return c if total is None else cupy.add(total, c.reshape(total.shape), out=total)
    m, k, n = a_shape[-2], a_shape[-1], b_shape[-1]
    if k != b_shape[-2]:
        raise ValueError(f"cannot multiply shapes {a_shape} and {b_shape}")
    if len(a_shape) > 2 and len(b_shape) == 2:
        return product(a.reshape(-1, k), b, wide, total, tf32).reshape(*a_shape[:-1], n)

    stack = b_shape[:-2] if len(a_shape) == 2 else np.broadcast_shapes(a_shape[:-2], b_shape[:-2])
    (a, a_transposed, lda, a_stride), (b, b_transposed, ldb, b_stride) = (
        _operand(a, stack),
        _operand(b, stack),
    )
    c = cupy.empty((*stack, m, n), FLOAT32 if wide else dtype) if total is None else total
    handle = cupy.cuda.device.get_cublas_handle()
    cublas.setMathMode(handle, _NO_16_BIT_SUMS)  # each time, since CuPy shares the handle
    start = handle, b_transposed, a_transposed, n, m, k, _ONE
    first, second = (b.data.ptr, code, ldb), (a.data.ptr, code, lda)
    result = _ZERO if total is None else _ONE, c.data.ptr, _code(c.dtype), n
    method = _SUM_IN_FP32_FROM_TF32 if tf32 and dtype == FLOAT32 else _SUM_IN_FP32, _ANY_ALGORITHM
    if stack:
        cublas.gemmStridedBatchedEx(
            *start, *first, b_stride, *second, a_stride, *result, m * n, math.prod(stack), *method
        )
    else:
        cublas.gemmEx(*start, *first, *second, *result, *method)
    return c


@functools.cache  # a dtype is slow to give its name
def _code(dtype: np.dtype[np.generic]) -> int | None:
    return _TYPES.get(dtype.name)


def _operand(x: Array, stack: tuple[int, ...]) -> tuple[Array, int, int, int]:
    """x for cuBLAS, whether it is transposed, and the values from one stored row and one matrix to the next.

    It is copied only if neither its rows nor its columns lie in runs.
    """
    rows, columns = x.shape[-2:]
    if stack and x.ndim > 2 and x.shape != (math.prod(stack), rows, columns):
        x = cupy.broadcast_to(x, (*stack, rows, columns)).reshape(-1, rows, columns)
    size, (stride, down, across) = x.dtype.itemsize, (0, *x.strides)[-3:]
    if across == size and down >= columns * size and stride >= 0:
        return x, 0, down // size, stride // size
    if down == size and across >= rows * size and stride >= 0:
        return x, 1, across // size, stride // size
    return cupy.ascontiguousarray(x), 0, columns, rows * columns * (x.ndim > 2)
