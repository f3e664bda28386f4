"""The log-probability of given translations: no search, just the forward pass of training."""

import logging
import math
from typing import NamedTuple

import numpy as np

from autograd import to_host
from autograd.arrays import widen
from minitransformer import ops
from minitransformer.data.symbols import MAX_PASSAGE_TOKENS, MAX_SENTENCE_TOKENS, PAD
from minitransformer.decoding.batches import BATCH_POSITIONS, Ids, by_length, padded, search_all
from minitransformer.decoding.searcher import check_search, not_finite
from minitransformer.model import Model

log = logging.getLogger(__name__)

BATCH_TOKENS = 1000  # each has a logit for every subword


class Likelihood(NamedTuple):
    log_probability: float  # in nats. -inf for a pair that is too long for the model
    tokens: int  # of the target, with the end symbol


def most_tokens(model: Model) -> int:
    return min(MAX_SENTENCE_TOKENS if model.has_source else MAX_PASSAGE_TOKENS, model.context_length - 1)


def likelihoods(
    model: Model, pairs: list[tuple[Ids, Ids]], threads: int | None, progress: bool
) -> list[Likelihood]:
    def forward(batch: list[tuple[Ids, Ids]]) -> list[float]:
        source, target = (padded(list(side)) for side in zip(*batch, strict=True))
        logits = widen(model.logits(source, target).data).reshape(target.size, -1)  # (B * T, V)
        right = logits[model.on_device(np.arange(target.size)), model.on_device(target.ravel())]
        log_p = to_host(right - ops.log_sum_exp.raw(logits)[0][:, 0]).reshape(target.shape)
        if not np.isfinite(log_p).all():
            raise not_finite(model)
        return (log_p * (target != PAD)).sum(1, dtype=float).tolist()

    def longest(pair: tuple[Ids, Ids]) -> int:
        return max(map(len, pair))

    check_search(1, 0, 1, threads)
    most = most_tokens(model)
    fitting = [pair for pair in pairs if longest(pair) <= most]
    if count := len(pairs) - len(fitting):
        log.warning(f"{count} of the pairs have over {most} tokens on a side, and get the score -inf")
    batches = by_length(fitting, 64, lambda pair: (longest(pair) + 1) * BATCH_POSITIONS // BATCH_TOKENS)
    found = search_all(model, forward, batches, threads, progress)
    return [Likelihood(found.get(pair, -math.inf), len(pair[1]) + 1) for pair in pairs]
