"""A model as beam search wants it: a function from (state, last tokens) to log-probabilities."""

import logging
from contextlib import suppress
from typing import Any

import numpy as np

from autograd import Array, no_grad, to_host
from autograd.arrays import widen
from minitransformer import ops
from minitransformer.data.symbols import END, MAX_SENTENCE_TOKENS, START
from minitransformer.model import Model
from minitransformer.model.base import Prefixes

log = logging.getLogger(__name__)


def next_token(model: Model, state: Any, last_tokens: Array) -> tuple[Array, Any]:
    step = Model.step if isinstance(state, Prefixes) else type(model).step
    logits, state = step(model, state, last_tokens)  # (N, V)
    log_p = widen(logits)
    log_p -= ops.log_sum_exp.raw(log_p)[0]
    log_p[:, list(model.never_written)] = -np.inf
    if (last_tokens == START).all():
        log_p[:, END] = -np.inf  # the empty sentence is likelier than it deserves
    return log_p, state


def has_sound_steps(model: Model) -> bool:
    """Does decoding step by step give the logits of training? A new layer may not know of the cache."""
    if model.is_built_in() or type(model).step is Model.step:
        return True
    length, rng = min(MAX_SENTENCE_TOKENS, model.context_length), np.random.default_rng(0)
    source, target = rng.integers(END + 1, model.config.vocab_size, (2, 2, length))
    source = source[:1, :9]  # with two hypotheses, as in beam search
    with no_grad():
        expected = to_host(widen(model.logits(source[[0, 0]], target).data))
        state, last_tokens = model.first_state(source)[np.zeros(2, int)], np.full(2, START)
        with suppress(ValueError, IndexError):  # shapes that do not fit
            for t in range(length):
                logits, state = model.step(state, last_tokens)
                if not agree(to_host(widen(logits)), expected[:, t], model):
                    break
                last_tokens = target[:, t]
            else:
                return True
    log.warning(
        f"{type(model).__name__} gives other logits step by step than in training, so it decodes without "
        "the cache. That is slow, and right only if it does not look ahead"
    )
    return False


def agree(logits: Array, expected: Array, model: Model) -> bool:
    """To within rounding. NaN agrees with nothing."""
    share = 1e-3 if model.device.precision == "fp32" else 5e-2
    largest = abs(expected[np.isfinite(expected)]).max(initial=0)  # a model may rule tokens out with -inf
    return np.allclose(logits, expected, rtol=0, atol=share * largest)
