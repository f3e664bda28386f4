"""A fast version of `log_sum_exp` for NumPy, which decoding takes over the whole vocabulary at every step."""

import numpy as np

from autograd import Array, Backward
from minitransformer.ops.fast.loss import is_safe, sum_rows
from minitransformer.ops.fast.versions import FastVersion
from minitransformer.ops.softmax import log_sum_exp

BLOCK_VALUES = 1 << 17  # half a megabyte, which stays in the cache


@FastVersion(log_sum_exp, np, "6f46e237", lambda x: x.ndim == 2 and x.size and x.dtype.char in "fd").register
def unshifted_log_sum_exp(x: Array) -> tuple[Array, Backward]:
    step = max(1, BLOCK_VALUES // x.shape[1])
    with np.errstate(all="ignore"):
        sums = np.concatenate([sum_rows(np.exp(x[row : row + step])) for row in range(0, len(x), step)])
        y = np.log(sums)[:, None]
    if (again := ~is_safe(sums)).any():  # these rows alone, so that no row depends on its neighbours
        y[again] = log_sum_exp.plain(x[again])[0]
    return y, lambda dy: (dy * np.exp(x - y),)
