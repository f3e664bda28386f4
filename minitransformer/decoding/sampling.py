"""Draw each token at random, by the model's probabilities. It knows nothing of the model."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autograd import Array, to_host
from minitransformer.decoding.beam import Hypothesis, Step, largest
from minitransformer.system.errors import UserError


def draws(
    step: Step,
    state: Any,
    limits: Sequence[int],
    seeds: Sequence[Any],
    start: int,
    ends: Sequence[int],
    *how: Any,
) -> Iterator[tuple[Array, Array, Array]]:
    """At each step: the rows of `state` that are still being written, their tokens, and those tokens' log p.

    Each row has a seed of its own. `how` is the last three arguments of `draw`.
    """
    generators = [np.random.default_rng(seed) for seed in seeds]
    live, last, length = np.arange(len(limits)), np.full(len(limits), start), 0
    while len(live):
        log_p, state = step(state, last)  # (N, V)
        last, log_p = draw(log_p, [generators[row].random() for row in live], *how)
        yield live, last, log_p
        length += 1
        going = np.flatnonzero(~np.isin(last, ends) & (length < np.take(limits, live)))
        live, last, state = live[going], last[going], state[going]


def collect(drawn: Iterator[tuple[Array, Array, Array]], rows: int) -> list[Hypothesis]:
    """Each row's tokens, with their log-probability as the score."""
    tokens: list[list[int]] = [[] for _ in range(rows)]
    totals = np.zeros(rows)
    for live, last, log_p in drawn:
        totals[live] += log_p
        for row, token in zip(live, last.tolist(), strict=True):
            tokens[row].append(token)
    return list(map(Hypothesis, tokens, totals.tolist()))


def draw(
    log_p: Array, points: Sequence[float], temperature: float = 1.0, top_k: int = 0, top_p: float = 1.0
) -> tuple[Array, Array]:
    """A token for each row of log_p (N, V), and its log-probability. `points` are random, from 0 to 1.

    A `temperature` below 1 favours the likely tokens. `top_k` rules out all but that many, unless it is 0.
    `top_p` then keeps the fewest whose probabilities reach that share (Holtzman et al., 2020).
    """
    if 0 < top_k < log_p.shape[1]:
        tokens, log_p = largest(log_p, top_k)
    else:
        tokens, log_p = np.indices(log_p.shape)[1], to_host(log_p).astype(float)
    weights = np.exp((log_p - log_p.max(1, keepdims=True)) / temperature)  # (N, choices)
    if top_p < 1:
        falling = -np.sort(-weights)
        count = (falling.cumsum(1) < top_p * falling.sum(1, keepdims=True)).sum(1, keepdims=True)
        weights *= weights >= np.take_along_axis(falling, count.clip(max=falling.shape[1] - 1), 1)
    # Lay the probabilities end to end, and see in which one the point falls.
    ends = weights.cumsum(1)
    chosen = np.arange(len(ends)), (ends <= (ends[:, -1] * points)[:, None]).sum(1)
    return tokens[chosen], log_p[chosen]


def check_sampling(seed: int = 0, temperature: float = 1.0, top_k: int = 0) -> None:
    if not 0 < temperature < math.inf:
        raise UserError(
            f"the temperature must be above 0, not {temperature}: for no chance at all, use --beam 1"
        )
    for name, value in (("the seed", seed), ("top-k", top_k)):
        if value < 0:
            raise UserError(f"{name} must be 0 or more, not {value}")
