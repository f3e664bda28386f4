"""The embedding's gradient without a loop over the tokens."""

import numpy as np

from autograd import Array, Backward, Grads
from minitransformer.ops.embedding import embedding
from minitransformer.ops.fast.versions import fast
from minitransformer.ops.rows import as_rows


def add_rows(table: Array, ids: Array, rows: Array) -> None:
    """table[ids] += rows, where ids may repeat. `add.at` has a fast path, but only for one axis."""
    width = table.shape[1]
    np.add.at(
        table.reshape(-1), (ids.reshape(-1, 1) * np.intp(width) + np.arange(width)).ravel(), rows.ravel()
    )


def are_ids(ids: Array) -> bool:
    return isinstance(ids, np.ndarray) and ids.dtype.kind == "i" and ids.size > 0


@fast(embedding, lambda table, ids, scale=1.0: table.ndim == 2 and are_ids(ids))
def flat_embedding(table: Array, ids: Array, scale: float = 1.0) -> tuple[Array, Backward]:
    y = table.take(ids, axis=0)
    y *= scale

    def backward(dy: Array) -> Grads:
        dtable = np.zeros(table.shape, table.dtype)
        add_rows(dtable, ids, as_rows(dy) * scale)
        return (dtable,)

    return y, backward
