"""Adam (Kingma and Ba, 2015), with the paper's constants (section 5.3)."""

from collections.abc import Callable, Iterable
from typing import Any

from autograd import array_module
from minitransformer.model.weights import Weights

BLOCK = 1 << 16  # values at a time: small enough for the temporaries to stay in the cache


def blocks(size: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, size, BLOCK)]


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
        xp = array_module(self.weights.data)
        step_size = float(rate) / (1 - self.beta1**self.updates)
        correction = 1 / (1 - self.beta2**self.updates)

        def update(block: slice) -> None:
            g, m, v = self.weights.grad[block], self.mean[block], self.mean_square[block]
            m += (1 - self.beta1) * (g - m)
            v += (1 - self.beta2) * (g * g - v)
            self.weights.data[block] -= step_size * m / (xp.sqrt(v * correction) + self.epsilon)

        list(for_each(update, blocks(len(self.mean))))
        self.weights.mark_changed()

    def zero_grad(self) -> None:
        self.weights.grad[...] = 0
