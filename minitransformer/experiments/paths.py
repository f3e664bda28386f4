"""Table 1's last column, from the gradients: how many layers until the first position affects the last?"""

import bisect
import functools
from collections.abc import Callable

import numpy as np

from autograd import Tensor
from minitransformer.experiments import layers

KERNEL = 3  # k
REACH = 8  # so r is 17
WIDTH = 4  # d. A path's length does not depend on it

Stack = Callable[[Tensor, int], Tensor]  # (x, depth) -> the output of that many layers, or steps


def stacks() -> dict[str, Stack]:
    """The weights are orthogonal, so that a gradient which does arrive is not too small for float64."""
    rng = np.random.default_rng(0)
    w, u, kernel = (Tensor(np.linalg.qr(rng.normal(size=(k * WIDTH, WIDTH)))[0]) for k in (1, 1, KERNEL))

    def stacked(layer: Callable[[Tensor, int], Tensor]) -> Stack:
        return lambda x, depth: functools.reduce(layer, range(depth), x)

    return {
        "self-attention": stacked(lambda x, _: layers.self_attention(x)),
        "restricted": stacked(lambda x, _: layers.restricted_self_attention(x, REACH)),
        "recurrent": lambda x, depth: layers.recurrent_steps(x, w, u, depth),
        "convolution": stacked(lambda x, _: layers.convolution(x, kernel)),
        # A dilation beyond n reads only padding, as one of n does.
        "dilated convolution": stacked(
            lambda x, level: layers.convolution(x, kernel, min(KERNEL**level, x.shape[1]))
        ),
    }


def influence(stack: Stack, n: int, depth: int) -> float:
    """The largest gradient of the last output with respect to the first input. With no path, exactly 0."""
    x = Tensor(np.random.default_rng(1).normal(0, 0.1, (1, n, WIDTH)), requires_grad=True)
    stack(x, depth)[:, -1].sum().backward()
    assert x.grad is not None
    return float(abs(x.grad[:, 0]).max())


def path_length(stack: Stack, n: int) -> int:
    """The least depth with any influence: double the depth until there is some, then bisect."""
    enough = 1
    while influence(stack, n, enough) == 0:
        if enough >= n:
            raise ValueError(f"no gradient crosses {n} positions: there is no path, or it underflows float64")
        enough *= 2
    depths = range(enough // 2 + 1, enough + 1)
    return depths[bisect.bisect_left(depths[:-1], True, key=lambda depth: influence(stack, n, depth) > 0)]
