"""Sentences in, trees out."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from minitransformer.data import Vocabulary
from minitransformer.decoding.batches import BATCH_SIZE, Ids
from minitransformer.decoding.beam import Hypothesis, Step, beam_search
from minitransformer.decoding.searcher import Searcher, check_length, in_parts
from minitransformer.model import Model
from minitransformer.parsing.constraint import BEGIN, STOP, Constraint, Partial, State
from minitransformer.parsing.lexicon import Lexicon
from minitransformer.parsing.moves import build
from minitransformer.parsing.trees import Tree, split_words
from minitransformer.stored.models import ModelClass, load_model
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)

EXTRA_TOKENS = 300  # an output may be this much longer than its input (section 6.3)
MOST_WORDS = 100  # at a time. Treebanks have too few longer sentences to learn from
_POSITIONS_A_WORD = 4  # in the cache: a tree is longer than its sentence


def load_parser(
    path: PathLike, device: str = "cpu", precision: str = "auto", model: ModelClass = None
) -> "Parser":
    """Open a model's folder, or a run's."""
    return Parser(*load_model(path, device, precision, model), name=path)


class Parser(Searcher):
    def __init__(self, model: Model, vocabulary: Vocabulary, name: object = "this model") -> None:
        super().__init__(model)
        self.lexicon = Lexicon(vocabulary, name)
        self._constraint = Constraint(self.lexicon)
        besides_words = 1 if self.lexicon.notation == "short" else 3  # the end, and the root's brackets
        self._most_words = min(MOST_WORDS, self.model.context_length - besides_words)

    def parse(
        self,
        sentences: Iterable[str],
        beam: int = 4,
        alpha: float = 0.3,
        batch_size: int = BATCH_SIZE,
        *,
        warn: bool = True,
        first_line: int = 1,
        progress: bool = False,
        threads: int | None = None,
    ) -> list[Tree | None]:
        """A tree of exactly the words between each sentence's spaces, or None if it has no words."""
        if isinstance(sentences, str):
            raise TypeError('parse takes a list of sentences: parse(["The dog barked ."])')
        lines = [self._parts(split_words(line), number) for number, line in enumerate(sentences, first_line)]
        if warn and (long := [number for number, parts in enumerate(lines, first_line) if len(parts) > 1]):
            others = f" (and {len(long) - 1} more)" if len(long) > 1 else ""
            log.warning(
                f"line {long[0]}{others} has over {self._most_words} words, "
                "so it is parsed in parts, which are joined under one root"
            )

        encoded = {part: tuple(self.lexicon.encode_words(part)) for parts in lines for part in parts}
        found = self.search_all(encoded.values(), beam, alpha, batch_size, threads, progress)
        moves = {ids: [self._constraint.moves[column] for column in found[ids][0].tokens] for ids in found}
        return [_joined([build(moves[encoded[part]], part) for part in parts]) for parts in lines]

    def _limit(self, ids: Ids) -> int:
        return min(len(ids) + EXTRA_TOKENS, self.model.context_length)

    def _likely_length(self, ids: Ids) -> int:
        return len(ids) * _POSITIONS_A_WORD

    def _beam_search(
        self, step: Step, state: Any, batch: list[Ids], beam: int, alpha: float
    ) -> list[list[Hypothesis]]:
        step, limits = self._constraint.around(step), list(map(self._limit, batch))
        trees = [Partial(len(ids), limit) for ids, limit in zip(batch, limits, strict=True)]
        return beam_search(step, State(state, trees), limits, beam, alpha, start=BEGIN, end=STOP)

    def _parts(self, words: list[str], number: int) -> list[tuple[str, ...]]:
        check_length(len(words), "words", number)
        return in_parts(words, self._most_words, _best_cut)


def _best_cut(words: Sequence[str]) -> int:
    """After the last of the strongest marks in the second half, or else as late as can be."""
    most = len(words) - 1
    for marks in (".!?", ";:", ","):
        for place in range(most, most // 2, -1):
            if words[place - 1][-1] in marks:
                return place
    return most


def _joined(parts: Sequence[Tree]) -> Tree | None:
    if len(parts) > 1:
        return Tree(parts[0].label, tuple(child for part in parts for child in part.children))
    return parts[0] if parts else None
