"""Dropout (section 5.4)."""

import math

import numpy as np

from autograd import Array, Backward, array_module, op
from autograd.arrays import is_array
from minitransformer.ops.checks import check_dropout

# (seed, step, micro-batch, site in the model). The same key always gives the same mask.
Key = tuple[int, ...]


def keep_mask(shape: tuple[int, ...], rate: float, key: Key) -> Array:
    """True with probability 1 - rate, from 16 random bits for each value."""
    size = math.prod(shape)
    bits = np.random.SFC64(key).random_raw(math.ceil(size / 4)).view(np.uint16)
    return bits[:size].reshape(shape) >= round(rate * 2**16)


@op
def dropout(x: Array, rate: float, key: Key | None) -> tuple[Array, Backward]:
    """Zero each value with probability `rate`. With no key, as in evaluation, do nothing.

    Forward:   y = x * keep / (1 - rate), so that y's expected value is x.
    Backward:  each y is its own x times a constant, so dx = dy * keep / (1 - rate).

    To compare two versions, give the boolean array `keep` itself as the key.
    """
    check_dropout(rate, key)
    if key is None or rate == 0:
        return x, lambda dy: (dy,)
    keep = array_module(x).asarray(key if is_array(key) else keep_mask(x.shape, rate, key))

    def masked(values: Array) -> Array:
        result = values * keep
        result *= 1 / (1 - rate)
        return result

    return masked(x), lambda dy: (masked(dy),)
