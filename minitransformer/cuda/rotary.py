"""Rotary positions as one kernel each way. In 16 bits the plain op takes three or four."""

import cupy
import numpy as np

from autograd import Array, Backward
from minitransformer.cuda.attention import by_token
from minitransformer.cuda.launch import FLOAT32, Kernel, threads_for
from minitransformer.cuda.versions import fused
from minitransformer.ops import rotary

_rotate = Kernel("rotary.cu", "rotate")


@fused(rotary.rotate, "ef497ce0", lambda x, *_, **__: x.ndim == 4 and x.shape[3] % 2 == 0)
def rotate(
    x: Array, start: int = 0, base: float = 10_000.0, slower: tuple[float, ...] = (1,)
) -> tuple[Array, Backward]:
    (batch, heads, length, width), dtype = x.shape, x.dtype
    turns = rotary.turns_of(cupy, start, length, heads, width, base, slower, np.dtype("F")).view(FLOAT32)

    def turned(values: Array, sign: float) -> Array:
        values, stride = by_token(values.astype(dtype, copy=False))
        y, columns = cupy.empty((batch, length, heads, width), dtype), heads * width
        _rotate(batch * length, threads_for(columns), values, y, turns, stride, length, columns, sign)
        return y.swapaxes(1, 2)

    return turned(x, 1.0), lambda dy: (turned(dy, -1.0),)
