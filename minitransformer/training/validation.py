"""How good a model in training is: its mean loss on the valid split, and the scores that its task gives."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from autograd import no_grad
from minitransformer.data.batching import take_rows
from minitransformer.system.errors import UserError
from minitransformer.training.progress import Totals
from minitransformer.training.workers import Abandoned, Workers

T = TypeVar("T")
Merit = tuple[float, float]  # the second counts only in a tie

NO_MERIT = -math.inf, -math.inf


class Validation:
    """One validation, which every rank makes. A task's `validate` is given it."""

    def __init__(self, workers: Workers, size: int | None = None, step: int = 0) -> None:
        self._workers, self.threads, self.step = workers, workers.threads, step
        self.size = size  # of the sample to score. None is the whole split
        self.lines: list[str] = []  # to show under the scores, such as a translation
        task, group, totals = workers.task, workers.group, Totals()
        for batch in task.batches("valid", 0):
            totals += workers.measure(take_rows(batch, slice(group.rank, None, group.size)))
        self.means = totals.means()  # of the loss, and of the task's other sums

        self.scores: dict[str, float] = {}
        if math.isfinite(self.means["loss"]):
            with no_grad():
                found = task.validate(workers.model, self)
            if not isinstance(found, dict):
                raise UserError(f'validate must return its scores by name, as in {{"accuracy": {found}}}')
            scores = {name: float(value) for name, value in found.items()}
            self.scores = group.all_gather(scores, patient=True)[0]  # so that all ranks decide alike

    @property
    def perplexity(self) -> float:
        """From the unsmoothed loss, so that runs with different smoothing compare."""
        return math.exp(min(self.means.get("unsmoothed_loss", self.means["loss"]), 700))

    @property
    def criterion(self) -> tuple[str, int]:
        """The score that chooses the best model, and -1 if a lower one is better."""
        name = next(iter(self.scores), "loss")
        return name, -1 if name in ("loss", *self._workers.task.lower_is_better) else 1

    @property
    def merit(self) -> Merit:
        name, sign = self.criterion
        score = sign * (self.means | self.scores)[name]
        return (score, -self.means["loss"]) if math.isfinite(score) else NO_MERIT

    def share(self, function: Callable[[list[Any]], list[T]], items: Sequence[Any]) -> list[T]:
        """function(items), with each rank taking its share of them."""
        group, ours, results = self._workers.group, None, list(items)
        with suppress(Abandoned):
            ours = function(results[group.rank :: group.size])
        for rank, theirs in enumerate(group.all_gather(ours)):
            if theirs is None:
                raise Abandoned
            results[rank :: group.size] = theirs
        return results

    def stop_if_cancelled(self) -> None:
        """For slow work inside `share`, so that Ctrl-C need not wait for it."""
        if self._workers.cancel.is_set():
            raise Abandoned
