"""Sentences in, trees out."""

import functools
import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from tqdm import tqdm

from autograd import no_grad
from minitransformer import storage
from minitransformer.data import Vocabulary
from minitransformer.decoding.beam import beam_search
from minitransformer.decoding.stepping import first_state, next_token
from minitransformer.decoding.translator import MAX_LINE_TOKENS, check_search, not_finite
from minitransformer.errors import UserError
from minitransformer.model import Transformer
from minitransformer.model.files import load_model
from minitransformer.parsing.constraint import BEGIN, STOP, Constraint, Partial, State
from minitransformer.parsing.lexicon import Lexicon
from minitransformer.parsing.moves import Move, build
from minitransformer.parsing.trees import Tree, split_words
from minitransformer.symbols import END, PAD

log = logging.getLogger(__name__)

EXTRA_TOKENS = 300  # an output may be this much longer than its input (section 6.3)
MOST_WORDS = 100  # at a time. Treebanks have too few longer sentences to learn from
_BATCH_WORDS = 8000  # hypotheses times their words, which sets the size of the cache

Ids = tuple[int, ...]


def load_parser(path: storage.PathLike, device: str = "cpu", precision: str = "auto") -> "Parser":
    """Open a model's folder, or a run's."""
    return Parser(*load_model(path, device, precision), name=path)


class Parser:
    def __init__(self, model: Transformer, vocabulary: Vocabulary, name: object = "this model") -> None:
        self.model, self.lexicon = model, Lexicon(vocabulary, name)
        self._constraint = Constraint(self.lexicon)
        config = model.config
        self._positions = config.max_positions if config.positions == "learned" else np.iinfo(np.int32).max
        besides_words = 1 if self.lexicon.notation == "short" else 3  # the end, and the root's brackets
        self._most_words = min(MOST_WORDS, self._positions - besides_words)

    def parse(
        self,
        sentences: Iterable[str],
        beam: int = 4,
        alpha: float = 0.3,
        batch_size: int = 64,
        *,
        first_line: int = 1,
        progress: bool = False,
    ) -> list[Tree | None]:
        """A tree of exactly the words between each sentence's spaces, or None if it has no words."""
        if isinstance(sentences, str):
            raise TypeError('parse takes a list of sentences: parse(["The dog barked ."])')
        check_search(beam, alpha, batch_size)
        lines = [self._parts(split_words(line), number) for number, line in enumerate(sentences, first_line)]
        if long := [number for number, parts in enumerate(lines, first_line) if len(parts) > 1]:
            others = f" (and {len(long) - 1} more)" if len(long) > 1 else ""
            log.warning(
                f"line {long[0]}{others} has over {self._most_words} words, "
                "so it is parsed in parts, which are joined under one root"
            )

        encoded = {part: tuple(self.lexicon.encode_words(part)) for parts in lines for part in parts}
        distinct = sorted(set(encoded.values()), key=lambda ids: (len(ids), ids))
        found: dict[Ids, list[Move]] = {}
        with tqdm(
            total=len(distinct), unit=" sentences", delay=2, leave=False, disable=not progress or None
        ) as bar:
            for batch in _batches(distinct, batch_size, beam):
                found.update(zip(batch, self._search(batch, beam, alpha), strict=True))
                bar.update(len(batch))
        return [_joined([build(found[encoded[part]], part) for part in parts]) for parts in lines]

    def _search(self, batch: list[Ids], beam: int, alpha: float) -> list[list[Move]]:
        source = np.full((len(batch), len(batch[-1]) + 1), PAD)
        for row, ids in zip(source, batch, strict=True):
            row[: len(ids) + 1] = (*ids, END)
        limits = [min(len(ids) + EXTRA_TOKENS, self._positions) for ids in batch]
        trees = [Partial(len(ids), limit) for ids, limit in zip(batch, limits, strict=True)]
        step = self._constraint.around(functools.partial(next_token, self.model))
        with no_grad():
            state = State(first_state(self.model, source), trees)
            results = beam_search(step, state, limits, beam, alpha, start=BEGIN, end=STOP)
        if not all(results):
            raise not_finite(self.model)
        return [[self._constraint.moves[column] for column in best.tokens] for best, *_ in results]

    def _parts(self, words: list[str], number: int) -> list[tuple[str, ...]]:
        """No part for an empty line, and several for one that is too long."""
        if len(words) > MAX_LINE_TOKENS:
            raise UserError(
                f"line {number} has {len(words)} words, over the limit of {MAX_LINE_TOKENS}: "
                "give one sentence a line"
            )
        parts = []
        while len(words) > self._most_words:
            cut = _best_cut(words[: self._most_words])
            parts.append(tuple(words[:cut]))
            words = words[cut:]
        return [*parts, tuple(words)] if words else parts


def _best_cut(words: list[str]) -> int:
    """After the last of the strongest marks in the second half, or else at the end."""
    for marks in (".!?", ";:", ","):
        for place in range(len(words), len(words) // 2, -1):
            if words[place - 1][-1] in marks:
                return place
    return len(words)


def _joined(parts: Sequence[Tree]) -> Tree | None:
    if len(parts) > 1:
        return Tree(parts[0].label, tuple(child for part in parts for child in part.children))
    return parts[0] if parts else None


def _batches(by_length: list[Ids], batch_size: int, beam: int) -> Iterator[list[Ids]]:
    batch: list[Ids] = []
    for ids in by_length:
        if len(batch) == batch_size or (batch and (len(batch) + 1) * beam * len(ids) > _BATCH_WORDS):
            yield batch
            batch = []
        batch.append(ids)
    if batch:
        yield batch
