"""RUN/best, which only a better model replaces.

No score of it is stored. A run that finds a best scores it again, as it scores the challenger. So neither
a kill nor another valid split can leave a number that belongs to other weights or other sentences.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from autograd import to_host
from minitransformer.stored.models import BEST_IN_RUN, describe_model, read_weights
from minitransformer.system.errors import DamagedFile, UserError
from minitransformer.training.validation import NO_MERIT, Merit, Validation
from minitransformer.training.workers import Workers

log = logging.getLogger(__name__)

Size = int | None  # of a sample of the valid split. None is all of it


class Best:
    """Every rank has one, and makes the same calls. Only rank 0 reads the folder."""

    def __init__(self, run: Path, workers: Workers) -> None:
        self.folder, self.workers = run / BEST_IN_RUN, workers
        step = 0
        with suppress(UserError):  # there is none
            step = 0 if workers.group.rank else describe_model(self.folder).trained_on.steps
        self.step = workers.group.all_gather(step)[0]
        self._scores: dict[Size, Merit] = {}

    def is_beaten(self, step: int, scores: dict[Size, Merit], sizes: Sequence[Size]) -> bool:
        """By the model in training, on a sample of each size in turn. `scores` has those that are known."""
        for size in sizes if self.step else ():
            if size not in scores:
                scores[size] = Validation(self.workers, size).merit
            if not scores[size] > self._score(size):
                return False
        self.step, self._scores = step, scores
        return True

    def load(self) -> bool:
        """Put it in the place of the model in training, if it can be read."""
        model, group, trained_on = self.workers.model, self.workers.group, None
        if self.step and group.rank == 0:
            try:
                arrays, about = read_weights(self.folder, type(model))
                self.workers.weights.assign(arrays)
                trained_on = about.trained_on
            except DamagedFile as error:
                log.warning(f"{error.problem}, so it no longer counts as the best")
        if trained_on := group.all_gather(trained_on, patient=True)[0]:
            group.broadcast(self.workers.weights.data)
            self.workers.weights.mark_changed()
            model.trained_on = trained_on
        return trained_on is not None

    def _score(self, size: Size) -> Merit:
        if size not in self._scores:
            with self._in_place() as is_another:
                merit = Validation(self.workers, size).merit if is_another else NO_MERIT
            self._scores[size] = merit
        return self._scores[size]

    @contextmanager
    def _in_place(self) -> Iterator[bool]:
        """Swap the best in. Gives False if its weights are the current ones, as they can be after a kill."""
        model, weights = self.workers.model, self.workers.weights
        ours, trained_on = to_host(weights.data).copy(), model.trained_on
        try:
            yield self.load() and bool((to_host(weights.data) != ours).any())
        finally:
            weights.assign(weights.views(ours), weights.data)
            model.trained_on = trained_on
