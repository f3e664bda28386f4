"""Sentences in, trees out."""

import functools
import logging
from collections.abc import Iterable, Sequence

import numpy as np

from minitransformer.data import Vocabulary
from minitransformer.decoding.batches import Ids, by_length, check_search, padded, search_all
from minitransformer.decoding.beam import beam_search
from minitransformer.decoding.stepping import first_state, next_token
from minitransformer.decoding.translator import MAX_LINE_TOKENS, not_finite
from minitransformer.model import Transformer
from minitransformer.model.files import load_model
from minitransformer.parsing.constraint import BEGIN, STOP, Constraint, Partial, State
from minitransformer.parsing.lexicon import Lexicon
from minitransformer.parsing.moves import Move, build
from minitransformer.parsing.trees import Tree, split_words
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)

EXTRA_TOKENS = 300  # an output may be this much longer than its input (section 6.3)
MOST_WORDS = 100  # at a time. Treebanks have too few longer sentences to learn from
_POSITIONS_A_WORD = 4  # in the cache: a tree is longer than its sentence


def load_parser(path: PathLike, device: str = "cpu", precision: str = "auto") -> "Parser":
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
        threads: int | None = None,
    ) -> list[Tree | None]:
        """A tree of exactly the words between each sentence's spaces, or None if it has no words."""
        if isinstance(sentences, str):
            raise TypeError('parse takes a list of sentences: parse(["The dog barked ."])')
        check_search(beam, alpha, batch_size, threads)
        lines = [self._parts(split_words(line), number) for number, line in enumerate(sentences, first_line)]
        if long := [number for number, parts in enumerate(lines, first_line) if len(parts) > 1]:
            others = f" (and {len(long) - 1} more)" if len(long) > 1 else ""
            log.warning(
                f"line {long[0]}{others} has over {self._most_words} words, "
                "so it is parsed in parts, which are joined under one root"
            )

        encoded = {part: tuple(self.lexicon.encode_words(part)) for parts in lines for part in parts}
        batches = by_length(encoded.values(), batch_size, lambda ids: beam * len(ids) * _POSITIONS_A_WORD)
        search = functools.partial(self._search, beam=beam, alpha=alpha)
        found = search_all(self.model, search, batches, threads, progress)
        return [_joined([build(found[encoded[part]], part) for part in parts]) for parts in lines]

    def _search(self, batch: list[Ids], beam: int, alpha: float) -> list[list[Move]]:
        limits = [min(len(ids) + EXTRA_TOKENS, self._positions) for ids in batch]
        trees = [Partial(len(ids), limit) for ids, limit in zip(batch, limits, strict=True)]
        step = self._constraint.around(functools.partial(next_token, self.model))
        state = State(first_state(self.model, padded(batch)), trees)
        results = beam_search(step, state, limits, beam, alpha, start=BEGIN, end=STOP)
        if not all(results):
            raise not_finite(self.model)
        return [[self._constraint.moves[column] for column in best.tokens] for best, *_ in results]

    def _parts(self, words: list[str], number: int) -> list[tuple[str, ...]]:
        """No part for an empty line, and several for one that is too long."""
        check_length(words, number)
        parts = []
        while len(words) > self._most_words:
            cut = _best_cut(words[: self._most_words])
            parts.append(tuple(words[:cut]))
            words = words[cut:]
        return [*parts, tuple(words)] if words else parts


def check_length(words: list[str], number: int) -> None:
    if len(words) > MAX_LINE_TOKENS:
        raise UserError(
            f"line {number} has {len(words)} words, over the limit of {MAX_LINE_TOKENS}: break it into lines"
        )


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
