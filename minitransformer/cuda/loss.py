"""The loss and its gradient in one kernel. Only a few rows of the float32 logits exist at a time."""

import cupy
import numpy as np

from autograd import Array, Backward, Grads, is_frozen, matmul
from minitransformer import ops
from minitransformer.cuda.launch import PACK, Kernel, ceiling, threads_for
from minitransformer.cuda.versions import fused
from minitransformer.ops.checks import is_usual_loss

_cross_entropy = Kernel("loss.cu", "cross_entropy")

MOST_LOGITS = 1 << 26  # at a time


def _fits(x: Array, table: Array, targets: Array, smoothing: float = 0.0, summed: bool = True) -> bool:
    """Each token's loss needs a gradient for each token, which is left to the plain op."""
    return summed and is_usual_loss(x, table, targets, smoothing)


@fused(ops.projected_cross_entropy, "ff68324b", _fits)
def projected_cross_entropy(
    x: Array, table: Array, targets: Array, smoothing: float = 0.0, summed: bool = True
) -> tuple[Array, Backward, Array]:
    (size, width), weight = table.shape, table
    stride = ceiling(size, PACK) * PACK  # tensor cores want rows of whole packs
    if stride > size:
        table = cupy.concatenate([table, cupy.zeros((stride - size, width), table.dtype)])
    everywhere = smoothing / (size - 1)
    boost = 256.0 if x.dtype == np.float16 else 1.0  # most of dz is too small for fp16 to hold well

    dz, losses = cupy.empty((len(x), stride), x.dtype), cupy.empty((len(x), 2), "float32")
    constants = size, stride, 1 - smoothing - everywhere, everywhere, boost
    threads, ids = threads_for(ceiling(size, 8), most=1024), cupy.asarray(targets.astype(np.int32))
    for start in range(0, len(x), count := max(1, MOST_LOGITS // stride)):
        rows = slice(start, start + count)
        z = matmul(x[rows], table.T, wide=True)
        _cross_entropy(len(z), threads, z, dz[rows], ids[rows], losses[rows], *constants)
        del z  # so that the next rows take its place

    def backward(dloss: Array) -> Grads:
        factor = dloss if boost == 1 else dloss / boost
        dx = cupy.multiply(matmul(dz, table, wide=True), factor, out=cupy.empty(x.shape, x.dtype))
        if is_frozen(weight):
            return dx, None
        dtable = matmul(dz.T, x, wide=True)[:size]
        dtable *= factor
        return dx, dtable

    sums = losses.sum(0)
    return sums[0], backward, sums[1]
