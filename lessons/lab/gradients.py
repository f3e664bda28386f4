"""Does the backward pass still fit the forward one? First for attention, and then for the whole model."""

from typing import Any

import numpy as np

from autograd import Array, Backward, gradcheck, op
from autograd.checking import GradcheckError
from lab.run import Run
from minitransformer import ops


def check_gradients(run: Run) -> dict[str, str | bool]:
    rng = np.random.default_rng(0)
    q, k, v = rng.standard_normal((3, 1, 2, 3, 4))  # each (B, H, T, d)
    model, batch = run.task.model(run.config, dtype=np.float64), run.arrays(run.tests[:2])
    model.loss(*batch).smoothed.backward()
    start, gradient = model.weights.data.copy(), model.weights.grad.copy()
    direction = rng.standard_normal(start.shape) / np.sqrt(start.size)

    @op
    def loss_along(distance: Array) -> tuple[Array, Backward]:
        """A check of each weight would take minutes. One of a random direction has them all in it."""
        model.weights.data[...] = start + distance * direction
        return model.loss(*batch).smoothed.data, lambda dy: (dy * (gradient @ direction),)

    checks: dict[str, tuple[Any, ...]] = {
        "attention": (ops.attention, q, k, v, np.tri(3, dtype=bool)),
        "the whole model": (loss_along, np.zeros(())),
    }
    for name, arguments in checks.items():
        try:
            gradcheck(*arguments, atol=1e-6)
        except GradcheckError as error:
            text = f"The backward pass of {name} does not fit its forward pass: {error}."
            return {"fits": False, "text": text}
    return {"fits": True, "text": "The gradients match finite differences, in attention and the whole model."}
