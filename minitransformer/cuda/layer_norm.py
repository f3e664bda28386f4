"""Dropout, the residual sum and layer norm, as one kernel each way."""

import cupy

from autograd import Array, Backward, Grads
from minitransformer import ops
from minitransformer.cuda.dropout import seed_and_rate
from minitransformer.cuda.launch import PACK, Kernel, contiguous, threads_for
from minitransformer.cuda.shares import add_shares, new_shares
from minitransformer.cuda.versions import fused
from minitransformer.ops.dropout import Key
from minitransformer.ops.layer_norm import EPSILON

_forward = Kernel("layer_norm.cu", "layer_norm")
_backward = Kernel("layer_norm.cu", "layer_norm_backward")

MOST_THREADS = 512  # a block has registers for this many


def _fits(x: Array, gain: Array, bias: Array) -> bool:
    return x.shape[-1:] == gain.shape == bias.shape and x.shape[-1] <= MOST_THREADS * PACK


def _sum_fits(
    x: Array, update: Array, gain: Array, bias: Array, rate: float = 0.0, key: Key | None = None
) -> bool:
    return (
        x.shape == update.shape and _fits(x, gain, bias) and isinstance(key, tuple | None) and 0 <= rate < 1
    )


@fused(ops.add_and_norm, "d9ef968a", _sum_fits)
def add_and_norm(
    x: Array, update: Array | None, gain: Array, bias: Array, rate: float = 0.0, key: Key | None = None
) -> tuple[Array, Backward]:
    shape, dtype, width, rows = x.shape, x.dtype, len(gain), x.size // len(gain)
    threads, mask = threads_for(width, MOST_THREADS), seed_and_rate(rate, key)
    gain, update = contiguous(gain), None if update is None else contiguous(update)
    y, z, inverse_sigmas = cupy.empty(shape, dtype), cupy.empty(shape, dtype), cupy.empty(rows, "float32")
    _forward(
        rows,
        threads,
        contiguous(x),
        update,
        gain,
        contiguous(bias),
        y,
        z,
        inverse_sigmas,
        width,
        EPSILON,
        *mask,
    )

    def backward(dy: Array) -> Grads:
        dx, dupdate = cupy.empty(shape, dtype), cupy.empty(shape, dtype) if mask[1] else None
        shares = new_shares(rows, width, sums=2)
        inputs = contiguous(dy, dtype), z, inverse_sigmas, gain
        _backward(len(shares), threads, *inputs, dx, dupdate, shares, rows, width, *mask)
        totals = add_shares(shares)
        return dx, dx if dupdate is None else dupdate, totals[:width], totals[width:]

    return y, backward


@fused(ops.layer_norm, "800541e9", _fits)
def layer_norm(x: Array, gain: Array, bias: Array) -> tuple[Array, Backward]:
    y, both_backward = add_and_norm(x, None, gain, bias)
    return y, lambda dy: both_backward(dy)[1:]
