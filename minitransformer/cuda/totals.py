"""Gradients that go straight into their totals, such as the flat buffer: see `adds_in_place` in tape.py.

Each function gives what a backward function should return: None if it has added, and otherwise the gradient.
"""

from collections.abc import Mapping

import cupy

from autograd import Array, matmul
from minitransformer.cuda.launch import FLOAT32
from minitransformer.ops.fast.versions import our_products

Totals = Mapping[int, Array | None]
NO_TOTALS: Totals = {}

THREADS = 1 << 17  # as in over_blocks.cuh: enough to keep a large card's memory busy


def add_product(a: Array, b: Array, total: Array | None, wide: bool = False) -> Array | None:
    """Of the gradient a @ b."""
    wrapper, dtype = our_products.get("cupy"), FLOAT32 if wide else a.dtype
    if total is None or wrapper is None or total.dtype != dtype or not total.flags.c_contiguous:
        return matmul(a, b, wide)
    wrapper(a, b, wide, total)
    return None


def input_gradient(dy: Array, weight: Array, total: Array | None, shape: tuple[int, ...]) -> Array | None:
    """dX = dY Wᵀ, as in ops/linear.py."""
    dx = add_product(dy, weight.T, total)
    return None if dx is None else dx.reshape(shape)


def for_kernel(total: Array | None, shape: tuple[int, ...]) -> tuple[Array, Array | None]:
    """Float32 for a kernel to add to, and what to return."""
    if total is not None and total.dtype == FLOAT32 and total.flags.c_contiguous:
        return total, None
    return (zeros := cupy.zeros(shape, FLOAT32)), zeros


def blocks_to_sum(rows: int, threads_across: int) -> int:
    """How many should share the rows, for over_blocks.cuh."""
    return min(rows, max(1, THREADS // threads_across))
