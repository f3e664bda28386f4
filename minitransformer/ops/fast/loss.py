"""The loss with one pass over the logits, a block of the vocabulary at a time, while it is in the cache.

With e = exp(z) and s = Σ e, the plain op's dz = e / s - q is never formed. Division by s moves to the
smaller operand of each product, and q, which is a constant plus one spike a row, needs no product at all.
"""

import numpy as np

from autograd import Array, Backward, Grads, matmul
from minitransformer.ops.fast.embedding import add_rows, are_ids
from minitransformer.ops.fast.versions import alike, fast, risky, sum_rows
from minitransformer.ops.loss import projected_cross_entropy

BLOCK_ROWS = 512  # of the table


def _fits(x: Array, table: Array, targets: Array, smoothing: float = 0.0) -> bool:
    return alike(x, table) and x.ndim == table.ndim == 2 and are_ids(targets) and targets.shape == x.shape[:1]


@fast(projected_cross_entropy, _fits)
def blocked_cross_entropy(
    x: Array, table: Array, targets: Array, smoothing: float = 0.0
) -> tuple[Array, Backward, Array]:
    everywhere = smoothing / (len(table) - 1)
    on_target = 1 - smoothing - everywhere
    blocks = [slice(start, start + BLOCK_ROWS) for start in range(0, len(table), BLOCK_ROWS)]

    exps, sums = [], np.zeros(len(x), x.dtype)
    with np.errstate(all="ignore"):
        for block in blocks:
            z = matmul(x, table[block].T)  # (N, BLOCK_ROWS)
            exps.append(np.exp(z, out=z))
            sums += sum_rows(z)
    if risky(sums).any():
        del exps
        return projected_cross_entropy.plain(x, table, targets, smoothing)

    target_rows = table[targets]  # (N, D)
    wanted = on_target * target_rows + everywhere * sum_rows(table.T)  # q table, so Σ q z = wanted · x
    log_sums = np.log(sums)

    def backward(dloss: Array) -> Grads:
        dloss = dloss.astype(x.dtype, copy=False)
        weights = (dloss / sums)[:, None]
        dx, dtable, weighted = np.zeros(x.shape, x.dtype), np.empty(table.shape, x.dtype), x * weights
        from_smoothing = everywhere * dloss * sum_rows(x.T)
        for block, e in zip(blocks, exps, strict=True):
            dx += matmul(e, table[block])
            np.subtract(matmul(e.T, weighted), from_smoothing, out=dtable[block])
        add_rows(dtable, targets, x * (-on_target * dloss))
        return dx * weights - wanted * dloss, dtable

    return (log_sums - np.vecdot(x, wanted)).sum(), backward, (log_sums - np.vecdot(x, target_rows)).sum()
