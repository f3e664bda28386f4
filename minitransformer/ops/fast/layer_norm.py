"""Layer norm with its means as products, and two new arrays each way."""

import numpy as np

from autograd import Array, Backward, Grads
from minitransformer.ops.fast.versions import alike, fast, sum_rows
from minitransformer.ops.layer_norm import EPSILON, layer_norm
from minitransformer.ops.rows import as_rows


def _fits(x: Array, gain: Array, bias: Array) -> bool:
    return alike(x, gain, bias) and x.shape[-1:] == gain.shape == bias.shape != ()


@fast(layer_norm, _fits)
def lean_layer_norm(x: Array, gain: Array, bias: Array) -> tuple[Array, Backward]:
    shape, width, rows = x.shape, len(gain), as_rows(x)
    z = rows - (sum_rows(rows) / width)[:, None]
    inverse_sigma = ((np.vecdot(z, z) / width + EPSILON) ** -0.5)[:, None]
    z *= inverse_sigma
    y = z * gain
    y += bias

    def backward(dy: Array) -> Grads:
        dy, shares = as_rows(dy), gain / width
        through = dy * z  # this array serves twice
        dgain, dbias = sum_rows(through.T), sum_rows(dy.T)
        np.multiply(z, (through @ shares)[:, None], out=through)  # z * mean(dz * z)
        through += (dy @ shares)[:, None]  # mean(dz)
        dx = dy * gain
        dx -= through
        dx *= inverse_sigma
        return dx.reshape(shape), dgain, dbias

    return y.reshape(shape), backward
