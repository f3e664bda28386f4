"""A parser's vocabulary: one token for each common word, each class of rare word, and each move."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from minitransformer.data import Vocabulary
from minitransformer.data.symbols import UNKNOWN
from minitransformer.data.vocabulary import TREES_MARK
from minitransformer.parsing.moves import NOTATIONS, Move, essential_tokens
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
LONGEST_WORD = 100  # characters. A longer one is always rare
_MARK = re.compile(rf"{re.escape(TREES_MARK)}(\d+):(\w+)\)")  # with the format version and the notation
_RESERVED = 5  # the four special symbols and that mark
_SHAPES = ("<number>", "<a1>", "<sign>", "<A>", "<Aa>", "<a>")


def word_classes(word: str) -> list[str]:
    """The tokens that can replace a rare word, best first: its shape with a suffix, then its shape alone."""
    if not any(map(str.isalpha, word)):
        return ["<number>" if any(map(str.isdigit, word)) else "<sign>"]
    if any(map(str.isdigit, word)):
        return ["<a1>"]
    shape = "<A>" if word.isupper() else "<a>" if word == word.lower() else "<Aa>"
    return [shape + word[-3:], shape + word[-2:], shape + word[-1:], shape]


class Lexicon:
    """Words and moves to token ids. It is stored as an ordinary vocabulary, as the trainer expects."""

    def __init__(self, vocabulary: Vocabulary, name: object = "this model") -> None:
        self.vocabulary = vocabulary
        pieces = vocabulary.pieces(range(len(vocabulary)))
        self.ids = {piece[1:]: id_ for id_, piece in enumerate(pieces) if piece.startswith("▁")}
        mark = next(filter(None, map(_MARK.fullmatch, self.ids)), None)
        if mark is None:
            raise UserError(
                f"{name} translates text, and is no parser: "
                "train one on the data of `minitransformer prepare craft` or `prepare trees`"
            )
        if int(mark[1]) > FORMAT_VERSION or mark[2] not in NOTATIONS:
            raise UserError(
                f"{name} writes trees in a newer format than this program: upgrade minitransformer"
            )
        self.notation: str = mark[2]
        self.moves = {
            id_: move
            for token, id_ in self.ids.items()
            if (move := Move.read(token)) and (self.notation == "paper" or token.endswith(")"))
        }

    @classmethod
    def learn(cls, words: Counter[str], tokens: Counter[str], notation: str, size: int) -> "Lexicon":
        """At most `size` tokens, from the counts of the words and of the target tokens."""
        labels = sorted({label for move in map(Move.read, tokens) if move for label in move.opens})
        chosen = dict.fromkeys([*_SHAPES, *essential_tokens(labels, notation)])
        room = size - _RESERVED - len(chosen)
        if room < 0:
            raise UserError(
                f"a vocabulary of {size} is too small for these trees, with their {len(labels)} labels: "
                f"use --vocab-size {size - room} or more"
            )

        def take(counts: Counter[str], limit: int, min_count: int) -> None:
            ranked = sorted(counts, key=lambda token: (-counts[token], token))
            # SentencePiece would cut a token at ▁, its own mark for a space.
            storable = (token for token in ranked if len(token) <= LONGEST_WORD and "▁" not in token)
            usable = [token for token in storable if counts[token] >= min_count and token not in chosen]
            chosen.update(dict.fromkeys(usable[:limit]))

        take(tokens, room // 3, 1)
        room = size - _RESERVED - len(chosen)
        # A word seen once counts as rare, so that the model gets practice at words that it does not know.
        take(words, room - room // 6, 2)
        suffixes: Counter[str] = Counter()
        for word, count in words.items():
            if word not in chosen:
                suffixes.update(dict.fromkeys(word_classes(word), count))
        take(suffixes, size - _RESERVED - len(chosen), 10)
        return cls(Vocabulary.of_words([f"{TREES_MARK}{FORMAT_VERSION}:{notation})", *chosen]))

    def encode_words(self, words: Iterable[str]) -> list[int]:
        return [self.ids.get(word) or self._rare(word) for word in words]

    def encode_moves(self, tokens: Sequence[str]) -> list[int]:
        return [self.ids.get(token, UNKNOWN) for token in tokens]

    def _rare(self, word: str) -> int:
        return next(filter(None, map(self.ids.get, [word.lower(), *word_classes(word)])), UNKNOWN)
