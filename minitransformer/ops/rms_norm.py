"""RMSNorm (Zhang and Sennrich, 2019): layer norm without the mean and the bias, as T5 has it."""

from autograd import Array, Backward, Grads, array_module, is_frozen, op
from autograd.arrays import widen
from minitransformer.ops.layer_norm import EPSILON
from minitransformer.ops.rows import column_dot, row_dot


@op
def rms_norm(x: Array, gain: Array, epsilon: float = EPSILON) -> tuple[Array, Backward]:
    """Give each row of x (..., D) a mean square of 1, then scale it.

    Forward:   r = √(mean(x²) + ε),  z = x / r,  y = z * gain.
    Backward:  as in layer_norm.py, less the term that came from μ.  With dz = dy * gain,
                 dx = (dz - z * mean(dz * z)) / r,  and dgain = Σ dy * z over all rows.
    """
    width, dtype = x.shape[-1], x.dtype
    inverse_r = 1 / array_module(x).sqrt(row_dot(x, x) / width + epsilon)  # (..., 1)
    z = x * inverse_r

    def backward(dy: Array) -> Grads:
        dz = widen(dy) * gain
        dz -= z * (row_dot(dz, z) / width)
        dz *= inverse_r
        return dz.astype(dtype, copy=False), None if is_frozen(gain) else column_dot(dy, z)

    return (z * gain).astype(dtype, copy=False), backward
