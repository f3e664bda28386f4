"""The log-probability of given translations: no search, just the forward pass of training."""

import logging
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from autograd import Array, to_host
from minitransformer.data import Batch
from minitransformer.data.symbols import MAX_SENTENCE_TOKENS
from minitransformer.decoding.batches import BATCH_POSITIONS, Ids, Job, by_length, padded, search_all
from minitransformer.decoding.searcher import check_search, not_finite
from minitransformer.model import Model

log = logging.getLogger(__name__)

BATCH_TOKENS = 1000  # each has a logit for every subword


class Likelihood(NamedTuple):
    log_probability: float  # in nats. -inf for a pair that is too long for the model
    tokens: int  # of the target, with the end symbol


def most_tokens(model: Model) -> int:
    return min(MAX_SENTENCE_TOKENS, model.context_length - 1)


def log_probabilities(model: Model, batch: Batch) -> Array:
    log_p = to_host(model.log_probabilities(*batch).data)
    if not np.isfinite(log_p).all():
        raise not_finite(model)
    return log_p


def batches_to_score(jobs: Iterable[Job], length: Callable[[Job], int]) -> list[list[Job]]:
    return by_length(jobs, 64, lambda job: length(job) * BATCH_POSITIONS // BATCH_TOKENS)


def likelihoods(
    model: Model, pairs: list[tuple[Ids, Ids]], threads: int | None, progress: bool
) -> list[Likelihood]:
    def score(batch: list[tuple[Ids, Ids]]) -> list[float]:
        sides = (padded(list(side), model.config.symbols) for side in zip(*batch, strict=True))
        return log_probabilities(model, Batch(*sides)).sum(1, dtype=float).tolist()

    check_search(1, 0, 1, threads)
    most = most_tokens(model)
    fitting = [pair for pair in pairs if max(map(len, pair)) <= most]
    if count := len(pairs) - len(fitting):
        log.warning(f"{count} of the pairs have over {most} tokens on a side, and get the score -inf")
    batches = batches_to_score(fitting, lambda pair: max(map(len, pair)) + 1)
    found = search_all(model, score, batches, threads, progress)
    return [Likelihood(found.get(pair, -math.inf), len(pair[1]) + 1) for pair in pairs]
