"""cuBLAS's two products, column by column and from raw addresses, with its checks on leading dimensions."""

import ctypes

import ml_dtypes
import numpy as np

from cupy._card import card
from cupy.cuda.device import _HANDLE

_DTYPES = {0: np.dtype("float32"), 2: np.dtype("float16"), 14: np.dtype(ml_dtypes.bfloat16)}
_FP32, _TF32, _NO_16_BIT_SUMS = 68, 77, 16


def setMathMode(handle, mode):
    assert handle == _HANDLE
    card.math_mode = mode


def gemmEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta, C, Ctype, ldc, computeType, algo):  # fmt: skip  # noqa: E501
    matrices = A, Atype, lda, 0, B, Btype, ldb, 0, beta, C, Ctype, ldc, 0
    gemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, *matrices, 1, computeType, algo)


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB,
    beta, C, Ctype, ldc, strideC, batchCount, computeType, algo,
):  # fmt: skip
    types_fit = Atype == Btype and Ctype in (Atype, 0) and computeType in (_FP32, _FP32 if Atype else _TF32)
    if handle != _HANDLE or algo != -1 or not types_fit:
        raise RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")
    a = _stack(A, Atype, batchCount, m, k, lda, strideA, transa)
    b = _stack(B, Btype, batchCount, k, n, ldb, strideB, transb)
    c = _stack(C, Ctype, batchCount, m, n, ldc, strideC, 0)
    a, b = a.astype(np.float32), b.astype(np.float32)
    if computeType == _TF32:  # 10 bits after the point
        a, b = (((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for x in (a, b))
    alpha, beta = (ctypes.c_float.from_address(address).value for address in (alpha, beta))
    with np.errstate(all="ignore"):
        # Unless it is forbidden to, the real one may keep the parts of a long sum in the result's type.
        part = k if card.math_mode & _NO_16_BIT_SUMS else 256
        parts = [a[:, :, s : s + part] @ b[:, s : s + part] for s in range(0, k, part)]
        total = parts[0] if len(parts) == 1 else sum(x.astype(c.dtype) for x in parts).astype(np.float32)
        c[...] = alpha * total + (beta * c.astype(np.float32) if beta else 0)


def _stack(address, code, count, rows, columns, leading, stride, transposed):
    if transposed:
        return _stack(address, code, count, columns, rows, leading, stride, 0).swapaxes(1, 2)
    if leading < rows:
        raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
    size = _DTYPES[code].itemsize
    span = size * ((count - 1) * stride + (columns - 1) * leading + rows)
    if address + span > address.end:
        raise RuntimeError("cuBLAS would read or write past the end of an array")
    memory = (ctypes.c_char * span).from_address(address)
    return np.ndarray((count, rows, columns), _DTYPES[code], memory, 0, (size * stride, size, size * leading))
