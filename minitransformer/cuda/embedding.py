"""The embedding's gradient, summed in a fixed order. CuPy's `add.at` gives other last bits at each run."""

import cupy
import numpy as np

from autograd import Array, Backward, Grads
from minitransformer import ops
from minitransformer.cuda.launch import PACK, Kernel, ceiling, contiguous, threads_for
from minitransformer.cuda.versions import fused
from minitransformer.ops.checks import are_host_ids

_kernel = Kernel("embedding.cu", "add_rows")

LONGEST_RUN = 32  # one block for all of a common token's rows would finish long after the others


@fused(ops.embedding, "fb336c5b", lambda table, ids, scale=1.0: table.ndim == 2 and are_host_ids(ids, table))
def embedding(table: Array, ids: Array, scale: float = 1.0) -> tuple[Array, Backward]:
    size, width = table.shape

    def backward(dy: Array) -> Grads:
        flat = ids.ravel().astype(np.min_scalar_type(size))  # NumPy sorts 16 bits in linear time
        order = np.argsort(flat, kind="stable")
        token_starts = np.flatnonzero(np.diff(flat[order].astype(int), prepend=-1, append=size))
        run_starts = np.union1d(token_starts, np.arange(0, len(flat), LONGEST_RUN))
        runs, tokens = np.arange(len(run_starts) - 1), flat[order[token_starts[:-1]]]

        sums, dtable = cupy.empty((len(runs), width), "float32"), cupy.zeros(table.shape, "float32")
        _add_rows(contiguous(dy, table.dtype), order, run_starts, runs, sums, scale)
        _add_rows(sums, runs, np.searchsorted(run_starts, token_starts), tokens, dtable, 1.0)
        return (dtable,)

    return ops.embedding.plain(table, ids, scale)[0], backward


def _add_rows(rows: Array, order: Array, starts: Array, places: Array, result: Array, scale: float) -> None:
    width = result.shape[1]
    threads, plan = threads_for(width), (cupy.asarray(part, np.int32) for part in (order, starts, places))
    _kernel((len(places), ceiling(width, threads * PACK)), threads, rows, *plan, result, width, scale)
