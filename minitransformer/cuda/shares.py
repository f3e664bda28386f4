"""Sums over all tokens, in two launches: each block adds up its own rows, and then their shares are added."""

import cupy

from autograd import Array
from minitransformer.cuda.launch import PACK, Kernel, ceiling, threads_for

_add = Kernel("shares.cu", "add_shares")

THREADS = 1 << 17  # in the first launch: enough to keep a large card's memory busy


def new_shares(rows: int, width: int, sums: int = 1) -> Array:
    """Room (blocks, sums * width) for the first launch to fill."""
    blocks = min(rows, ceiling(THREADS, threads_for(width, most=THREADS)))
    return cupy.empty((blocks, sums * width), "float32")


def add_shares(shares: Array) -> Array:
    rows, width = shares.shape
    totals = cupy.empty(width, "float32")
    _add(ceiling(width, PACK), threads_for(rows), shares, totals, rows, width)
    return totals
