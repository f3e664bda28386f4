"""How far a run has come."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


class Totals(NamedTuple):
    """Losses in nats, summed over `tokens` real target tokens."""

    smoothed: float = 0.0
    unsmoothed: float = 0.0
    tokens: int = 0
    grad_norm: float = 0.0  # of the last update, before clipping


def add_totals(parts: Iterable[Totals]) -> Totals:
    smoothed, unsmoothed, tokens, norms = zip(*parts, strict=True)
    return Totals(sum(smoothed), sum(unsmoothed), sum(tokens), norms[-1])


@dataclass
class Progress:
    """Dropout and shuffling follow from these and the seed."""

    step: int = 0
    epoch: int = 0
    batch: int = 0  # the next one of that epoch
    target_tokens: int = 0
    seconds: float = 0.0
    loss_scale: float = 0.0  # fp16 only
    calm_updates: int = 0  # since that scale last changed
    stale_validations: int = 0  # since the best, for `patience`
    best_is_proven: bool = False  # on the whole valid split, so that a sample alone cannot unseat it
    validation_due: bool = False  # if a signal cuts it short, resuming starts with it
    # So that the log, too, goes on as if there had been no break.
    log_window: Totals = field(default_factory=Totals)  # of the steps since the last multiple of log_every
    op_versions: dict[str, list[str]] = field(default_factory=dict)  # as last logged
