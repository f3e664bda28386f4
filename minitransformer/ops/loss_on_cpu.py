"""A faster version of loss.py's op, for NumPy. Read that one first: the mathematics is the same.

The logits (N, V) are far larger than the cache, and the plain op passes over them seven times between its
products. This one passes over them once, a few rows at a time, and never forms dz.
"""

import numpy as np

from autograd import Array, Backward, Grads, matmul
from minitransformer.ops.loss import projected_cross_entropy
from minitransformer.ops.rows import column_sum, row_sum

BLOCK_BYTES = 1 << 19


def _applies(x: Array, *_: object, **__: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.itemsize >= 4


@projected_cross_entropy.register("cpu", when=_applies)
def in_one_pass(
    x: Array, table: Array, targets: Array, smoothing: float = 0.0
) -> tuple[Array, Backward, Array]:
    """With e = exp(z - max z) and s = Σ e:  dz = (e - s * on_target at the target) / s - everywhere.

    Only the bracket is as large as the logits. Dividing by s and taking away `everywhere` can be done
    on the other operand of each product, or on its result, and those are small.
    """
    size = len(table)
    at_target = np.arange(len(targets)), targets
    everywhere = smoothing / (size - 1)
    on_target = 1 - smoothing - everywhere

    e = matmul(x, table.T)  # (N, V), the logits until the loop overwrites them
    z_target, table_sum = e[at_target], column_sum(table)
    top, s = np.empty((2, len(x), 1), e.dtype)
    rows = max(1, BLOCK_BYTES // e[0].nbytes)
    for start in range(0, len(x), rows):
        part = slice(start, start + rows)
        block = e[part]
        top[part] = block.max(-1, keepdims=True)
        block -= top[part]
        s[part] = row_sum(np.exp(block, out=block))

    log_normaliser = (top + np.log(s))[:, 0]
    z_sum = row_sum(x * table_sum)[:, 0]
    loss = (log_normaliser - on_target * z_target - everywhere * z_sum).sum()
    e[at_target] -= on_target * s[:, 0]

    def backward(dloss: Array) -> Grads:
        dx = (matmul(e, table) / s - everywhere * table_sum) * dloss
        dtable = matmul(e.T, x * (dloss / s))
        dtable -= everywhere * dloss * column_sum(x)
        return dx, dtable

    return loss, backward, (log_normaliser - z_target).sum()
