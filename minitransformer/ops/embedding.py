"""Token embeddings (section 3.4)."""

from autograd import Array, Backward, Grads, array_module, op
from autograd.arrays import widen
from minitransformer.ops.checks import checked_ids
from minitransformer.ops.rows import add_rows


@op
def embedding(table: Array, ids: Array, scale: float = 1.0) -> tuple[Array, Backward]:
    """Rows `ids` (...) of `table` (V, D), times `scale`.

    Forward:   y_n = scale * table[ids_n].
    Backward:  row v reaches every position that holds token v, so their gradients add up:
               dtable_v = scale * Σ dy_n over the n with ids_n = v.
    """
    ids = checked_ids(ids, table)
    y = table[ids]  # (..., D)
    y *= scale

    def backward(dy: Array) -> Grads:
        rows = widen(dy) * scale  # (..., D)
        dtable = array_module(table).zeros(table.shape, rows.dtype)
        add_rows(dtable, ids, rows)
        return (dtable,)

    return y, backward
