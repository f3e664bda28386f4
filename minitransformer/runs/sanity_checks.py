"""Before a user's model or optimiser trains: look for mistakes that would pass with no error."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd import Array, Tensor, no_grad, to_host
from autograd.arrays import widen
from minitransformer.data.symbols import END, PAD
from minitransformer.decoding.stepping import agree
from minitransformer.model import Model
from minitransformer.system.errors import UserError
from minitransformer.training.optimiser_state import OptimiserState

log = logging.getLogger(__name__)


def rehearse(model: Model) -> None:
    """On a second model of the same class, and two made-up pairs."""
    name, rng, length = type(model).__name__, np.random.default_rng(0), min(8, model.context_length)
    source, target = rng.integers(END + 1, model.config.vocab_size, (2, 2, length))
    twin = type(model)(model.config, device=model.device)
    weights = twin.weights
    weights.assign(model.weights)

    def logits(of: Model, source: Array, target: Array) -> Array:
        with no_grad():
            return to_host(widen(of.logits(source, target).data))

    if np.isnan(first := logits(model, source, target)).any():
        raise UserError(f"{name}'s logits have NaN before any training: look for a 0 / 0, or a log of 0")
    if not agree(logits(twin, source, target), first, model):
        raise UserError(
            f"two {name} models with the same weights give other logits, so a stored one would not be the "
            "one that was trained: draw random numbers from init.rng, and dropout's from run.next_key()"
        )
    if twin.weights is not weights:
        raise UserError(f"{name} makes a parameter while it runs: make it in its layer's __init__")

    for parameter in weights.values():  # one that starts at 0 can hide all that follows
        parameter.data += twin.on_device(0.1 * rng.standard_normal(parameter.shape, np.float32))
    whole = logits(twin, source[:, :-2], target)
    if not agree(logits(twin, source[:, :-2], target[:, :3]), whole[:, :3], model):
        log.warning(
            f"{name} looks ahead: its logits depend on later target tokens, or on their number. "
            "Translating has none, so it will go wrong: check the mask, and the queries' positions"
        )
    source[:, -2:] = PAD
    if not agree(logits(twin, source, target), whole, model):
        log.warning(f"{name} sees the source's padding, so its output depends on the batch: use the mask")

    class OnlyItsOwn(dict[Tensor, Array]):
        def __contains__(self, leaf: Any) -> bool:
            if leaf.is_parameter and leaf.owner is not weights:
                raise UserError(
                    f"{name} uses a parameter of shape {leaf.shape} that it would never train or store: "
                    "keep it in an attribute, or set its requires_grad to False"
                )
            return False  # so its gradient goes to its own `grad`

    twin.loss(source, target).smoothed.backward(into=OnlyItsOwn())
    grads = weights.on_host(weights.grad)
    if idle := [key for key, grad in grads.items() if weights[key].requires_grad and not grad.any()]:
        log.warning(f"{idle[0]} gets no gradient, so it will not learn: compute with it, not with its .data")


def rehearse_optimiser(make: Callable[..., Any], model: Model) -> None:
    """Would it resume exactly? Take some steps on made-up gradients, and again from a checkpoint."""
    weights, rng = model.weights, np.random.default_rng(0)
    first, gradient = weights.data.copy(), 0.01 * rng.standard_normal(weights.data.size, np.float32)

    def after(steps: int, state: OptimiserState) -> Array:
        for step in range(steps):
            weights.grad[:] = model.on_device(np.roll(gradient, steps + step))
            state.optimiser.step(1e-3)
        return weights.data.copy()

    state = OptimiserState(make, model)
    saved = after(2, state)
    packed, arrays = state.pack()
    arrays = {path: to_host(array).copy() for path, array in arrays.items()}
    unbroken = after(7, state)

    weights.assign(weights.views(first))
    state = OptimiserState(make, model)
    weights.assign(weights.views(saved))
    state.restore(packed, arrays)
    resumed = after(7, state)

    weights.assign(weights.views(first))
    weights.grad[:] = 0
    if abs(resumed - unbroken).max() > 1e-3 * abs(unbroken - saved).max():
        raise state.refusal("some of the state that its steps depend on, such as a class's or a global one")
