"""What a translator and a parser share: from the ids of many sentences to the best output for each."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from autograd import Array
from minitransformer.decoding.batches import Ids, by_length, padded, search_all
from minitransformer.decoding.beam import Hypothesis, Step, beam_search
from minitransformer.decoding.stepping import first_state_of, next_token
from minitransformer.model import Model
from minitransformer.system.errors import UserError

T = TypeVar("T")

MAX_BEAM = 1000
MAX_ALPHA = 10
MAX_LINE_TOKENS = 20_000


class Searcher(ABC):
    def __init__(self, model: Model) -> None:
        self.model, self.symbols = model, model.config.symbols
        self.before_each_step: Callable[[], None] | None = None  # it may raise, to end a search
        self._first_state_of_ids = first_state_of(model)

    @abstractmethod
    def _limit(self, ids: Ids) -> int:
        """The longest output. From the sentence alone, so that the others in its batch make no difference."""

    def _likely_length(self, ids: Ids) -> int:
        """The likely length of the output, by which batches are sized."""
        return self._limit(ids)

    def search_all(
        self,
        sentences: Iterable[Ids],
        beam: int,
        alpha: float,
        batch_size: int,
        threads: int | None,
        progress: bool,
        cache: bool = True,
    ) -> dict[Ids, list[Hypothesis]]:
        """Each sentence's hypotheses, best first."""
        check_search(beam, alpha, batch_size, threads)
        batches = by_length(sentences, batch_size, lambda ids: beam * self._likely_length(ids))
        search = functools.partial(self._search, beam=beam, alpha=alpha, cache=cache)
        return search_all(self.model, search, batches, threads, progress)

    def _search(self, batch: list[Ids], beam: int, alpha: float, cache: bool) -> list[list[Hypothesis]]:
        results = self._beam_search(self._step, self._first_state(batch, cache), batch, beam, alpha)
        if not all(results):
            raise not_finite(self.model)
        return results

    def _first_state(self, batch: list[Ids], cache: bool = True) -> Any:
        return self._first_state_of_ids(padded(batch, self.symbols), cache)

    def _step(self, state: Any, last_tokens: Array) -> tuple[Array, Any]:
        if self.before_each_step:
            self.before_each_step()
        return next_token(self.model, state, last_tokens)

    def _beam_search(
        self, step: Step, state: Any, batch: list[Ids], beam: int, alpha: float
    ) -> list[list[Hypothesis]]:
        """A parser puts its constraint around the step and the state here."""
        limits, symbols = list(map(self._limit, batch)), self.symbols
        return beam_search(step, state, limits, beam, alpha, symbols.start, symbols.ends, exact=False)


def check_search(
    beam: int, alpha: float | None, batch_size: int, threads: int | None = None, n: int = 1
) -> None:
    ranges = ("n-best", n, 1, MAX_BEAM), ("beam", beam, 1, MAX_BEAM), ("alpha", alpha, 0, MAX_ALPHA)
    for name, value, least, most in ranges:
        if value is not None and not least <= value <= most:
            raise UserError(f"{name} must be from {least} to {most}, not {value}")
    for name, count in (("the batch size", batch_size), ("threads", threads)):
        if count is not None and count < 1:
            raise UserError(f"{name} must be 1 or more, not {count}")


def check_length(length: int, unit: str, line: int) -> None:
    if length > MAX_LINE_TOKENS:
        raise UserError(
            f"line {line} has {length} {unit}, over the limit of {MAX_LINE_TOKENS}: break it into lines"
        )


def in_parts(sentence: Sequence[T], most: int, best_cut: Callable[[Sequence[T]], int]) -> list[tuple[T, ...]]:
    """No part for an empty sentence, and several for a long one. `best_cut` is shown `most` + 1 items."""
    parts = []
    while sentence:
        cut = best_cut(sentence[: most + 1]) if len(sentence) > most else most
        parts.append(tuple(sentence[:cut]))
        sentence = sentence[cut:]
    return parts


def not_finite(model: Model) -> UserError:
    in_fp16 = model.device.precision == "fp16"
    cure = "try the precision fp32" if in_fp16 else "train it again with a lower lr_scale"
    return UserError(f"this model's output is not finite: {cure}")
