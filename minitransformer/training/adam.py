"""Adam (Kingma and Ba, 2015), with the paper's constants (section 5.3)."""

from collections.abc import Callable, Iterable
from typing import Any

from autograd import Array, array_module
from autograd.arrays import on_gpu
from autograd.ops import Op
from minitransformer.model.weights import Weights


def blocks(flat: Array) -> list[slice]:
    """On a CPU, small enough for temporaries to stay in the cache. On a GPU, few enough to launch quickly."""
    size = 1 << 26 if on_gpu(flat) else 1 << 16
    return [slice(start, start + size) for start in range(0, len(flat), size)]


@Op  # never on the tape, but a faster version can register under it
def adam_update(
    w: Array, g: Array, m: Array, v: Array, rate: float, t: int, beta1: float, beta2: float, epsilon: float
) -> tuple[()]:
    """Change w, m and v in place, by the formulas below."""
    m += (1 - beta1) * (g - m)
    v += (1 - beta2) * (g * g - v)
    w -= rate / (1 - beta1**t) * m / (array_module(v).sqrt(v * (1 / (1 - beta2**t))) + epsilon)
    return ()


class Adam:
    """Moves each weight by the mean of its gradient, over the root of the mean of the gradient's square.

        m = β1 m + (1 - β1) g          m̂ = m / (1 - β1^t)
        v = β2 v + (1 - β2) g²         v̂ = v / (1 - β2^t)          w = w - rate * m̂ / (√v̂ + ε)

    m and v start at 0, so after t updates their weights on the gradients sum to only 1 - β^t.
    """

    def __init__(
        self, weights: Weights, beta1: float = 0.9, beta2: float = 0.98, epsilon: float = 1e-9
    ) -> None:
        self.weights = weights
        self.beta1, self.beta2, self.epsilon = float(beta1), float(beta2), float(epsilon)
        xp = array_module(weights.data)
        self.mean = xp.zeros(weights.data.shape, weights.data.dtype)
        self.mean_square = xp.zeros(weights.data.shape, weights.data.dtype)
        self.updates = 0

    def step(self, rate: float, for_each: Callable[..., Iterable[Any]] = map) -> None:
        """Apply `weights.grad`. Each value moves on its own, so `for_each` may be a thread pool's map."""
        self.updates += 1
        buffers = self.weights.data, self.weights.grad, self.mean, self.mean_square
        constants = float(rate), self.updates, self.beta1, self.beta2, self.epsilon

        def update(block: slice) -> None:
            adam_update.raw(*(buffer[block] for buffer in buffers), *constants)

        list(for_each(update, blocks(self.mean)))
        self.weights.mark_changed()

    def zero_grad(self) -> None:
        self.weights.grad[...] = 0
