"""Dropout with a mask that is made on the card. It is another mask than NumPy's for the same key."""

import hashlib
import math

import cupy
import numpy as np

from autograd import Array, Backward
from minitransformer import ops
from minitransformer.cuda.launch import PACK, Kernel, ceiling, contiguous
from minitransformer.cuda.versions import fused
from minitransformer.ops.dropout import Key

_dropout = Kernel("dropout.cu", "dropout")


def seed_and_rate(rate: float, key: Key | None) -> tuple[int, float]:
    if key is None:
        return 0, 0.0
    digest = hashlib.blake2b(str([int(part) for part in key]).encode(), digest_size=4).digest()
    return int.from_bytes(digest), rate


def hashed_mask(shape: tuple[int, ...], rate: float, key: Key) -> Array:
    """The mask of `dropped` in common.cuh, in NumPy, to check the kernels with."""
    bits = np.arange(math.prod(shape), dtype=np.uint32) * 0x9E3779B9 + seed_and_rate(rate, key)[0]
    bits = (bits ^ bits >> 16) * 0x85EBCA6B
    bits = (bits ^ bits >> 13) * 0xC2B2AE35
    return (bits >> 16 >= round(rate * 2**16)).reshape(shape)


@fused(ops.dropout, "98b57f73", lambda x, rate, key: isinstance(key, tuple) and 0 < rate < 1)
def dropout(x: Array, rate: float, key: Key | None) -> tuple[Array, Backward]:
    def masked(values: Array) -> Array:
        y = cupy.empty(values.shape, values.dtype)
        _dropout(ceiling(y.size, 128 * PACK), 128, contiguous(values), y, y.size, *seed_and_rate(rate, key))
        return y

    return masked(x), lambda dy: (masked(dy),)
