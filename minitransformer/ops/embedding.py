"""Token embeddings (section 3.4)."""

from autograd import Array, Backward, Grads, array_module, op
from autograd.arrays import widen
from minitransformer.ops.rows import as_rows


@op
def embedding(table: Array, ids: Array, scale: float = 1.0) -> tuple[Array, Backward]:
    """Rows `ids` (...) of `table` (V, D), times `scale`.

    Forward:   y_n = scale * table[ids_n].
    Backward:  row v reaches every position that holds token v, so their gradients add up:
               dtable_v = scale * Σ dy_n over the n with ids_n = v.
    """
    xp = array_module(table)
    ids = xp.asarray(ids)
    y = table[ids]  # (..., D)
    y *= scale

    def backward(dy: Array) -> Grads:
        rows = widen(as_rows(dy)) * scale  # (N, D)
        dtable = xp.zeros(table.shape, rows.dtype)
        xp.add.at(dtable, ids.ravel(), rows)  # dtable[ids] += rows would count a repeated token once
        return (dtable,)

    return y, backward
