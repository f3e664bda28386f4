"""Measure Table 1's first column: time each layer, fit its exponents, and find where the curves cross."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from autograd import Array, Tensor
from minitransformer.experiments import layers
from minitransformer.experiments.paths import KERNEL, REACH

# Each layer, and the rows of each of its weight matrices, in units of d.
LAYERS: dict[str, tuple[Callable[..., Tensor], tuple[int, ...]]] = {
    "self-attention": (layers.self_attention, ()),
    "restricted": (lambda x: layers.restricted_self_attention(x, REACH), ()),
    "recurrent": (layers.recurrent, (1, 1)),
    "convolution": (layers.convolution, (KERNEL,)),
    "self-attention with projections": (layers.projected_self_attention, (1, 1, 1, 1)),
}
FITTED = 3  # an exponent is fitted to this many of the largest sizes. Python's overhead dominates small ones
MOST_ROUNDS = 15
ENOUGH_SECONDS = 0.4  # for a layer at one size. A slow pass is steadier, and needs no repeats

Clock = Callable[[], float]


def time_layers(
    lengths: Sequence[int],
    widths: Sequence[int],
    batch: int,
    *,
    clock: Clock = time.perf_counter,
    xp: Any = np,
    most_rounds: int = MOST_ROUNDS,
    progress: bool = False,
) -> dict[str, Array]:
    """For each layer, the least seconds of a forward and backward pass: (len(lengths), len(widths)).

    Each round goes through all sizes and layers, so that a busy moment on the machine biases none of them.
    """
    shape = len(lengths), len(widths)
    best, spent = ({name: np.full(shape, start) for name in LAYERS} for start in (math.inf, 0.0))
    cells = [(name, at) for at in np.ndindex(shape) for name in LAYERS]
    for number in range(1, most_rounds + 1):
        for name, at in tqdm(cells, f"round {number}", leave=False, disable=not progress or None):
            seconds = time_pass(name, batch, lengths[at[0]], widths[at[1]], clock, xp)
            best[name][at] = min(best[name][at], seconds)
            spent[name][at] += seconds
        # A GPU compiles its kernels in the first round, so there nothing is timed only once.
        if xp is np or number > 1:
            cells = [(name, at) for name, at in cells if spent[name][at] < ENOUGH_SECONDS]
    return best


def time_pass(name: str, batch: int, n: int, d: int, clock: Clock = time.perf_counter, xp: Any = np) -> float:
    layer, matrices = LAYERS[name]
    rng = np.random.default_rng(0)

    def uniform(bound: float, *shape: int) -> Array:
        return xp.asarray((2 * rng.random(shape, np.float32) - 1) * bound)

    # Small inputs keep softmax off tiny (subnormal) numbers, which a CPU multiplies many times slower.
    x, dy = Tensor(uniform(0.5, batch, n, d), True), uniform(1, batch, n, d)
    weights = [Tensor(uniform((rows * d) ** -0.5, rows * d, d), True) for rows in matrices]
    float(dy[0, 0, 0])  # reading a number waits until a GPU has caught up
    began = clock()
    layer(x, *weights).backward(dy)
    assert x.grad is not None
    float(x.grad[0, 0, 0])
    return max(clock() - began, 1e-9)  # a coarse clock can give 0, which has no logarithm


def exponent(sizes: Sequence[int], seconds: Sequence[float]) -> float:
    """The p of seconds = c · size^p: the slope of a line through the last points, on logarithmic axes."""
    return float(np.polyfit(np.log(sizes[-FITTED:]), np.log(seconds[-FITTED:]), 1)[0])


def crossing(sizes: Sequence[int], first: Array, second: Array) -> float:
    """The size from which `first` stays above `second`. 0 if it always is, and inf if it ends below."""
    gaps = np.log(np.divide(first, second))
    if gaps[-1] <= 0:
        return math.inf
    if (gaps > 0).all():
        return 0
    last = np.flatnonzero(gaps <= 0)[-1]
    return float(np.exp(np.interp(0, gaps[last : last + 2], np.log(sizes[last : last + 2]))))
