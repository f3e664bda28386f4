"""The linear layer."""

from autograd import Array, Backward, Grads, is_frozen, matmul, op
from minitransformer.ops.rows import as_rows, column_sum


@op
def linear(x: Array, weight: Array, bias: Array | None = None) -> tuple[Array, Backward]:
    """x (..., I) times weight (I, O), plus bias (O,).

    With the tokens as the N rows of X, one large product does the whole batch.

    Forward:   Y_no = Σ_i X_ni W_io + b_o.
    Backward:  X_ni reaches every Y_no of its row:     dX_ni = Σ_o dY_no W_io,  or dX = dY Wᵀ.
               W_io reaches every Y_no of its column:  dW_io = Σ_n X_ni dY_no,  or dW = Xᵀ dY.
               b_o does too, with a factor of 1:       db_o  = Σ_n dY_no.
    """
    rows = as_rows(x)  # (N, I)
    y = matmul(rows, weight)  # (N, O)
    if bias is not None:
        y += bias
    leading = x.shape[:-1]

    def backward(dy: Array) -> Grads:
        dy = as_rows(dy)  # (N, O)
        dx = matmul(dy, weight.T).reshape(*leading, -1)
        dweight = None if is_frozen(weight) else matmul(rows.T, dy, wide=True)
        dbias = None if bias is None or is_frozen(bias) else column_sum(dy)
        return dx, dweight, dbias

    return y.reshape(*leading, -1), backward


@op
def output_logits(x: Array, table: Array) -> tuple[Array, Backward]:
    """x (..., D) times the transpose of table (V, D), in at least float32: 16 bits would tie close logits."""
    rows, shape = as_rows(x), x.shape

    def backward(dy: Array) -> Grads:
        dy = as_rows(dy).astype(rows.dtype, copy=False)  # (N, V)
        return matmul(dy, table).reshape(shape), None if is_frozen(table) else matmul(dy.T, rows, wide=True)

    return matmul(rows, table.T, wide=True).reshape(*shape[:-1], -1), backward
