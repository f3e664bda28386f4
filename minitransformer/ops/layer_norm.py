"""Layer normalisation, and the residual connection around each sub-layer (section 3.1)."""

from autograd import Array, Backward, Grads, array_module, is_frozen, op
from autograd.arrays import widen
from minitransformer.ops.dropout import Key, dropout
from minitransformer.ops.rows import column_dot, column_sum, row_dot, row_sum

EPSILON = 1e-6


@op
def layer_norm(x: Array, gain: Array, bias: Array, epsilon: float = EPSILON) -> tuple[Array, Backward]:
    """Give each row of x (..., D) mean 0 and variance 1, then scale and shift it.

    Forward:   μ = mean(x),  σ = √(mean((x - μ)²) + ε),  z = (x - μ) / σ,  y = z * gain + bias.
    Backward:  dbias = Σ dy and dgain = Σ dy * z, over all rows.  dz = dy * gain.
               x_j moves z_i directly, through μ and through σ. With ∂μ/∂x_j = 1/D and ∂σ/∂x_j = z_j/D,
                 ∂z_i/∂x_j = (δ_ij - 1/D - z_i z_j / D) / σ.
               Multiply by dz_i and sum over i:
                 dx = (dz - mean(dz) - z * mean(dz * z)) / σ.
    """
    width, dtype = x.shape[-1], x.dtype
    z = x - row_sum(x) / width
    inverse_sigma = 1 / array_module(x).sqrt(row_dot(z, z) / width + epsilon)  # (..., 1)
    z *= inverse_sigma
    y = z * gain
    y += bias

    def backward(dy: Array) -> Grads:
        dz = widen(dy) * gain
        mean_dz, mean_dz_z = row_sum(dz) / width, row_dot(dz, z) / width  # (..., 1)
        dx = dz  # the rest is in place
        dx -= z * mean_dz_z
        dx -= mean_dz
        dx *= inverse_sigma
        dgain = None if is_frozen(gain) else column_dot(dy, z)
        dbias = None if is_frozen(bias) else column_sum(dy)
        return dx.astype(dtype, copy=False), dgain, dbias

    return y.astype(dtype, copy=False), backward


@op
def add_and_norm(
    x: Array, update: Array, gain: Array, bias: Array, rate: float = 0.0, key: Key | None = None
) -> tuple[Array, Backward]:
    """LayerNorm(x + Dropout(update)): the paper's "Add & Norm", where update = Sublayer(x).

    A sum hands its gradient to both terms: x gets it whole, and the update gets it through dropout.
    """
    dropped, dropout_backward = dropout.raw(update, rate, key)
    y, norm_backward = layer_norm.raw(x + dropped, gain, bias)

    def backward(dy: Array) -> Grads:
        dsum, dgain, dbias = norm_backward(dy)
        return dsum, dropout_backward(dsum)[0], dgain, dbias

    return y, backward
