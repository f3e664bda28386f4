"""Adam (Kingma and Ba, 2015), with the paper's constants (section 5.3). ops/adam.py has the formulas."""

from collections.abc import Iterable, Mapping

import numpy as np

from autograd import Parameter, Tensor, array_module
from minitransformer.model.weights import cut
from minitransformer.ops.adam import adam_update
from minitransformer.training.optimiser import Optimiser, blocks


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

    def step(self, rate: float) -> None:
        self.updates += 1
        constants = float(rate), self.updates, self.beta1, self.beta2, self.epsilon
        if weights := self.flat_weights():  # each value moves on its own, so threads can share the blocks
            buffers = weights.data, weights.grad, self.mean, self.mean_square
            parts = [[buffer[block] for buffer in buffers] for block in blocks(self.mean)]
            list(weights.for_each(lambda part: adam_update.raw(*part, *constants), parts))
            return weights.mark_changed()
        moments = cut(self.mean, self.parameters), cut(self.mean_square, self.parameters)
        for x, mean, mean_square in zip(self.parameters, *moments, strict=True):
            if x.requires_grad and x.grad is not None:
                adam_update.raw(x.data, x.grad, mean, mean_square, *constants)
                if isinstance(x, Parameter):
                    x.mark_changed()
