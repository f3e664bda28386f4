"""The embedding's gradient, summed in a fixed order. CuPy's `add.at` gives other last bits at each run."""

import cupy
import numpy as np

from autograd import Array, Backward, Grads
from minitransformer import ops
from minitransformer.cuda.launch import PACK, Kernel, ceiling, contiguous, threads_for
from minitransformer.cuda.versions import fused

_backward = Kernel("embedding.cu", "embedding_backward")


def are_host_ids(ids: Array, size: int) -> bool:
    """A kernel would follow a bad id out of its array, and only host ids can be checked without waiting."""
    return (
        isinstance(ids, np.ndarray)
        and ids.dtype.kind in "iu"
        and ids.size > 0
        and 0 <= ids.min() <= ids.max() < size
    )


@fused(ops.embedding, lambda table, ids, scale=1.0: table.ndim == 2 and are_host_ids(ids, len(table)))
def embedding(table: Array, ids: Array, scale: float = 1.0) -> tuple[Array, Backward]:
    size, width = table.shape

    def backward(dy: Array) -> Grads:
        flat = ids.ravel().astype(np.min_scalar_type(size))  # NumPy sorts 16 bits in linear time
        order = np.argsort(flat, kind="stable")
        starts = np.flatnonzero(np.diff(flat[order].astype(int), prepend=-1, append=size))
        plan = (cupy.asarray(part.astype(np.int32)) for part in (order, flat[order[starts[:-1]]], starts))
        dtable, threads = cupy.zeros(table.shape, "float32"), threads_for(width)
        blocks = len(starts) - 1, ceiling(width, threads * PACK)
        _backward(blocks, threads, contiguous(dy, table.dtype), *plan, dtable, width, scale)
        return (dtable,)

    return ops.embedding.plain(table, ids, scale)[0], backward
