"""Before a user's model trains: look for the mistakes that would give a wrong model, and no error."""

import logging

import numpy as np

from autograd import Array, no_grad, to_host
from autograd.arrays import widen
from minitransformer.data.symbols import END, PAD
from minitransformer.decoding.stepping import agree
from minitransformer.model import Model
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)


def rehearse(model: Model) -> None:
    """On a second model of the same class, and two made-up pairs."""
    name, rng, length = type(model).__name__, np.random.default_rng(0), min(8, model.most_positions)
    source, target = rng.integers(END + 1, model.config.vocab_size, (2, 2, length))
    twin = type(model)(model.config, device=model.device)
    weights = twin.weights
    weights.assign(model.weights)

    def logits(of: Model, source: Array, target: Array) -> Array:
        with no_grad():
            return to_host(widen(of.logits(source, target).data))

    if not agree(logits(twin, source, target), logits(model, source, target), model):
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
    twin.loss(source, target).smoothed.backward()
    grads = weights.on_host(weights.grad)
    if idle := [key for key, grad in grads.items() if weights[key].requires_grad and not grad.any()]:
        log.warning(f"{idle[0]} gets no gradient, so it will not learn: compute with it, not with its .data")
