"""A model as beam search wants it: a function from (state, last tokens) to log-probabilities."""

import functools
import logging
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from autograd import Array, no_grad, to_host
from autograd.arrays import widen
from minitransformer import ops
from minitransformer.model import Model
from minitransformer.model.checks import fingerprint, is_tested, made_up_ids
from minitransformer.model.states import State

log = logging.getLogger(__name__)

CHECKED_STEPS = 256

# The check is slow, so it holds until a model's code or its weights change.
_found_sound: WeakKeyDictionary[Model, tuple[str, int]] = WeakKeyDictionary()


@no_grad()
def next_token(model: Model, state: State, last_tokens: Array) -> tuple[Array, State]:
    logits, state = model.step(state, last_tokens)  # (N, V)
    log_p, symbols = widen(logits), model.config.symbols
    log_p -= ops.log_sum_exp.raw(log_p)[0]
    ruled_out = symbols.suppressed
    if (last_tokens == symbols.start).all():  # the first step: rule out an empty output
        ruled_out += symbols.ends
    if ruled_out:
        log_p[:, list(ruled_out)] = -np.inf
    return log_p, state


def first_state_of(model: Model) -> Callable[..., State]:
    """The model's own `first_state`, unless its cache gives wrong logits. A new layer may not know of it."""
    if is_tested(model) or type(model).first_state is Model.first_state:
        return model.first_state
    now = fingerprint(model), sum(parameter.version for parameter in model.parameters())
    if _found_sound.get(model) == now or _cache_is_sound(model):
        _found_sound[model] = now
        return model.first_state
    log.warning(
        f"{type(model).__name__} gives other logits step by step than in training, so it decodes without "
        "the cache. That is slow, and right only if it does not look ahead"
    )
    return functools.partial(Model.first_state, model)


@no_grad()
def _cache_is_sound(model: Model) -> bool:
    """On made-up tokens, with two hypotheses as in beam search."""
    rng, source_length = np.random.default_rng(0), min(9, model.context_length // 2 + 1)
    length = min(CHECKED_STEPS, model.context_length - source_length + 1)
    source, target = (
        made_up_ids(rng, model.config, 1, source_length),
        made_up_ids(rng, model.config, 2, length),
    )
    expected = to_host(widen(model.logits(source[[0, 0]], target).data))
    state, last_tokens = model.first_state(source)[np.zeros(2, int)], np.full(2, model.config.symbols.start)
    with suppress(ValueError, IndexError):  # shapes that do not fit
        for t in range(length):
            logits, state = model.step(state, last_tokens)
            if not agree(to_host(widen(logits)), expected[:, t], model):
                return False
            last_tokens = target[:, t]
        return True
    return False


def agree(logits: Array, expected: Array, model: Model) -> bool:
    """Are they equal to within rounding? NaN agrees with nothing."""
    share = 1e-3 if model.device.precision == "fp32" else 5e-2
    largest = abs(expected[np.isfinite(expected)]).max(initial=0)  # a model may rule tokens out with -inf
    return np.allclose(logits, expected, rtol=0, atol=share * largest)
