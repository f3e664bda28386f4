"""From trees to an ordinary prepared corpus: the words are the source, and the moves are the target."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from autograd import Array
from minitransformer.data import Corpus, Vocabulary
from minitransformer.data.held_out import Pair
from minitransformer.data.pairs import announced
from minitransformer.data.prepare import Preparation, in_a_row
from minitransformer.data.text import Encoding, Files, files_in
from minitransformer.parsing.lexicon import Lexicon
from minitransformer.parsing.moves import NOTATIONS, to_tokens
from minitransformer.parsing.reading import read_trees
from minitransformer.parsing.trees import Tree, normalise
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)


def prepare_trees(
    out: PathLike,
    train: Files,
    valid: Files | None = None,
    test: Files | None = None,
    *,
    vocabulary: int | Vocabulary | None = None,
    notation: str | None = None,
    encoding: Encoding = None,
    name: str = "trees",
) -> Corpus:
    """Prepare your own trees. `vocabulary` is the size of one to learn, or a parser's, to use as it is."""
    given = {"train": train, "valid": valid, "test": test}
    splits = {split: _trees_in(files, encoding) for split, files in given.items() if files is not None}
    return prepare(out, name, splits, vocabulary, notation)


def _trees_in(files: Files, encoding: Encoding) -> Iterator[Tree]:
    paths = [path for path, _ in files_in(files)]
    return (tree for path in paths for tree in read_trees(path, encoding))


def prepare(
    out: PathLike,
    name: str,
    splits: Mapping[str, Iterable[Tree]],
    vocabulary: int | Vocabulary | None = None,
    notation: str | None = None,
) -> Corpus:
    """Write a corpus. If there is no "valid" split, a few training trees are set aside."""
    if notation not in (None, *NOTATIONS):
        raise UserError(f"the notation must be {' or '.join(NOTATIONS)}, not {notation!r}")
    if isinstance(vocabulary, Vocabulary):
        its_own = Lexicon(vocabulary, "the model of --vocab-from").notation
        if notation not in (None, its_own):
            raise UserError(f"the model of --vocab-from has the {its_own} notation: leave out --notation")
        notation = its_own
    return _Treebank(name, splits, notation or NOTATIONS[0]).write(out, vocabulary)


class _Treebank(Preparation):
    """A pair is the words, and then both the moves and the tree as it was given, with a tab between them."""

    unit = "trees"
    vocab_size = 3000

    def __init__(self, name: str, splits: Mapping[str, Iterable[Tree]], notation: str) -> None:
        self.notation = notation
        pairs = {split: self._pairs(split, trees) for split, trees in splits.items()}
        super().__init__(name, None, pairs, [] if "valid" in splits else ["valid"])

    def _pairs(self, split: str, trees: Iterable[Tree]) -> Iterator[Pair]:
        for tree in trees:
            if plain := normalise(tree):
                yield " ".join(plain.words()), f"{' '.join(to_tokens(plain, self.notation))}\t{tree}"
            else:
                self.dropped[split]["no words"] += 1

    def read(self) -> None:
        self.splits = {**self.splits, "train": announced(self.splits["train"], "train")}
        super().read()

    def clean(self, pair: Pair) -> Pair:
        return pair  # reading has cleaned the words, and the tab must stay

    def learn(self, size: Any) -> Vocabulary:
        words, moves = Counter[str](), Counter[str]()
        for source, target in itertools.filterfalse(self.held_out.split_of, self.training_pairs()):
            words.update(source.split())
            moves.update(_moves(target))
        vocabulary = Lexicon.learn(words, moves, self.notation, size).vocabulary
        if (found := len(vocabulary)) < size:
            log.info(f"these trees are too few for a vocabulary of {size}, so it is reduced to {found}")
        return vocabulary

    def use(self, vocabulary: Vocabulary) -> None:
        super().use(vocabulary)
        self.lexicon = Lexicon(vocabulary)

    def encode(self, sentences: list[str]) -> Array:
        encoded: list[list[int]] = []
        for source, target in zip(sentences[::2], sentences[1::2], strict=True):
            encoded += self.lexicon.encode_words(source.split()), self.lexicon.encode_moves(_moves(target))
        return in_a_row(encoded)

    def check_unknown(self, side: str, unknown: int, tokens: int) -> None:
        if side == "target" and unknown > tokens / 50:
            log.warning(
                f"the vocabulary lacks {unknown / tokens:.0%} of the moves that build these "
                "trees, so a parser cannot learn those: prepare them with a larger --vocab-size"
            )

    def as_text(self, pair: Pair) -> Pair:
        return pair[0], pair[1].partition("\t")[2]  # the tree, for `parse` and `score-trees`


def _moves(target: str) -> list[str]:
    return target.partition("\t")[0].split()
