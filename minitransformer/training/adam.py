"""Adam (Kingma and Ba, 2015), with the paper's constants (section 5.3). ops/adam.py has the formulas."""

from collections.abc import Iterable, Mapping
from itertools import compress

import numpy as np

from autograd import Tensor, array_module
from minitransformer.model.weights import cut
from minitransformer.ops.adam import adam_update
from minitransformer.training.optimiser import Optimiser, blocks, is_decayed, mark_changed


class Adam(Optimiser):
    """Moves each weight by the mean of its gradient, over the root of the mean of the gradient's square."""

    def __init__(
        self,
        weights: Iterable[Tensor] | Mapping[str, Tensor],
        *,  # the rate goes to `step`
        beta1: float = 0.9,
        beta2: float = 0.98,
        epsilon: float = 1e-9,
    ) -> None:
        super().__init__(weights)
        self.beta1, self.beta2, self.epsilon = float(beta1), float(beta2), float(epsilon)
        xp, size = array_module(self.parameters[0].data), sum(x.size for x in self.parameters)
        dtype = np.result_type("float32", *{x.data.dtype for x in self.parameters})
        self.mean, self.mean_square = xp.zeros(size, dtype), xp.zeros(size, dtype)
        self.updates = 0
        self.missed = [0] * len(self.parameters)  # the updates in which each had no gradient

    def step(self, rate: float) -> None:
        has_gradient = list(map(self._has_gradient, self.parameters, self.missed))
        self.missed = [missed + (not has) for missed, has in zip(self.missed, has_gradient, strict=True)]
        self.updates += 1
        if weights := not any(self.missed) and self.flat_weights():
            groups = [((weights.data, weights.grad, self.mean, self.mean_square), self.updates)]
        else:
            moments = cut(self.mean, self.parameters), cut(self.mean_square, self.parameters)
            each = compress(zip(self.parameters, *moments, self.missed, strict=True), has_gradient)
            groups = [((x.data, x.grad, m, v), self.updates - missed) for x, m, v, missed in each]
        constants = self.beta1, self.beta2, self.epsilon
        # Each value moves on its own, so threads can share the blocks.
        parts = [
            (*(array[block] for array in arrays), float(rate), t, *constants)
            for arrays, t in groups
            for block in blocks(arrays[0])
        ]
        self.for_each(lambda part: adam_update.raw(*part), parts)
        mark_changed(self.parameters)

    def _has_gradient(self, x: Tensor, missed: int) -> bool:
        """In a model's buffer a gradient is never None, so there a weight waits for one that is not 0."""
        is_waiting = missed == self.updates and getattr(x, "owner", None) is not None
        return x.requires_grad and x.grad is not None and (not is_waiting or bool(x.grad.any()))


class AdamW(Adam):
    """Also shrinks the matrices and embeddings, outside Adam's scaling (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        weights: Iterable[Tensor] | Mapping[str, Tensor],
        *,
        weight_decay: float = 0.01,
        **constants: float,
    ) -> None:
        super().__init__(weights, **constants)
        self.weight_decay = float(weight_decay)

    def step(self, rate: float) -> None:
        for x in self.parameters:
            if x.requires_grad and x.grad is not None and is_decayed(x):
                values = x.data  # `x.data *=` would copy them back, and renew the 16-bit copy too soon
                values *= 1 - rate * self.weight_decay
        super().step(rate)
