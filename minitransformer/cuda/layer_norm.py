"""Dropout, the residual sum and layer norm, as one kernel each way."""

import cupy

from autograd import Array, Backward, Grads
from autograd.tape import adds_in_place
from minitransformer import ops
from minitransformer.cuda.dropout import seed_and_rate
from minitransformer.cuda.launch import FLOAT32, PACK, Kernel, contiguous, threads_for
from minitransformer.cuda.totals import NO_TOTALS, Totals, blocks_to_sum, for_kernel
from minitransformer.cuda.versions import fused
from minitransformer.ops.dropout import Key
from minitransformer.ops.layer_norm import EPSILON

_forward = Kernel("layer_norm.cu", "layer_norm")
_backward = Kernel("layer_norm.cu", "layer_norm_backward")

MOST_THREADS = 512  # a block has registers for this many


def _fits(x: Array, gain: Array, bias: Array, epsilon: float = EPSILON) -> bool:
    return x.shape[-1:] == gain.shape == bias.shape and x.shape[-1] <= MOST_THREADS * PACK


def _sum_fits(
    x: Array, update: Array, gain: Array, bias: Array, rate: float = 0.0, key: Key | None = None
) -> bool:
    return (
        x.shape == update.shape and _fits(x, gain, bias) and isinstance(key, tuple | None) and 0 <= rate < 1
    )


@fused(ops.add_and_norm, "bf339f3a", _sum_fits)
def add_and_norm(
    x: Array,
    update: Array | None,
    gain: Array,
    bias: Array,
    rate: float = 0.0,
    key: Key | None = None,
    epsilon: float = EPSILON,
) -> tuple[Array, Backward]:
    shape, dtype, width, rows = x.shape, x.dtype, len(gain), x.size // len(gain)
    threads, mask = threads_for(width, MOST_THREADS), seed_and_rate(rate, key)
    gain, update = contiguous(gain), None if update is None else contiguous(update)
    y, z, inverse_sigmas = cupy.empty(shape, dtype), cupy.empty(shape, dtype), cupy.empty(rows, FLOAT32)
    has_update, outputs = update is not None, (y, z, inverse_sigmas)
    _forward(rows, threads, contiguous(x), update, gain, contiguous(bias), *outputs, width, epsilon, *mask)

    @adds_in_place
    def backward(dy: Array, totals: Totals = NO_TOTALS) -> Grads:
        dx, dupdate = cupy.empty(shape, dtype), cupy.empty(shape, dtype) if has_update else None
        gain_total, dgain = for_kernel(totals.get(1 + has_update), (width,))
        bias_total, dbias = for_kernel(totals.get(2 + has_update), (width,))
        blocks = blocks_to_sum(rows, threads)
        inputs = contiguous(dy, dtype), z, inverse_sigmas, gain
        _backward(blocks, threads, *inputs, dx, dupdate, gain_total, bias_total, rows, width, *mask)
        return (dx, dupdate, dgain, dbias) if has_update else (dx, dgain, dbias)

    return y, backward


@fused(ops.layer_norm, "1f694915", _fits)
def layer_norm(x: Array, gain: Array, bias: Array, epsilon: float = EPSILON) -> tuple[Array, Backward]:
    return add_and_norm(x, None, gain, bias, epsilon=epsilon)
