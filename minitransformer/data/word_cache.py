"""Tokenising a large corpus, in a fraction of the time that SentencePiece alone would take.

No token spans a space, so a word's tokens can be remembered. A Python dictionary costs nearly as much as it
saves, so this is a table in NumPy that works like a processor's cache: a word's hash names one slot, the slot
holds the last word that came there, and only a word that is not in its slot goes to SentencePiece.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from autograd import Array
from minitransformer.data.corpus import BOUNDARY
from minitransformer.data.vocabulary import Vocabulary

SLOTS = 1 << 21
POOL_TOKENS = 1 << 25

_KEY_BYTES = 24  # a key is the word itself, padded with zeros. Words this long or longer are not remembered
_FIRST_BYTES = (255 * np.tri(_KEY_BYTES + 1, _KEY_BYTES, -1, np.uint8)).view(np.int64)  # row n keeps n bytes
_MIXERS = np.random.default_rng(0).integers(2**62, size=_KEY_BYTES // 8) * 2 + 1


class WordCache:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._forget(POOL_TOKENS)

    def _forget(self, pool_tokens: int) -> None:
        # A slot holds a key (three numbers), where its tokens start in the pool, and how many they are.
        self._slots = np.zeros((SLOTS, 5), np.int64)
        self._pool, self._used = np.empty(pool_tokens, np.int32), 0

    def encode(self, sentences: Sequence[str]) -> Array:
        """All their tokens in a row, with BOUNDARY after each. They are clean, not empty, and have no NUL."""
        text = " \n ".join([*sentences, ""]).encode()  # a space ends each word, and "\n" is BOUNDARY
        if self._used + len(text) > len(self._pool):  # no text has more tokens than bytes
            self._forget(max(POOL_TOKENS, len(text)))
        letters = np.frombuffer(text + bytes(_KEY_BYTES), np.uint8)
        stops = np.flatnonzero(letters == ord(" "))
        starts = np.append(0, stops[:-1] + 1)
        sizes = np.minimum(stops - starts, _KEY_BYTES)
        keys = sliding_window_view(letters, _KEY_BYTES)[starts].view(np.int64) & _FIRST_BYTES.take(sizes, 0)
        slots = (keys @ _MIXERS >> 42) % SLOTS  # the high bits of the products are the well-mixed ones

        found = self._slots.take(slots, 0)
        differences = found[:, :3] ^ keys
        missed = np.flatnonzero(differences[:, 0] | differences[:, 1] | differences[:, 2])
        spans = zip(starts[missed].tolist(), stops[missed].tolist(), strict=True)
        found[missed, :3] = keys[missed]
        found[missed, 3:] = self._add_to_pool([text[start:stop] for start, stop in spans])
        short = missed[sizes[missed] < _KEY_BYTES]
        self._slots[slots[short]] = found[short]
        places, counts = found[:, 3], found[:, 4]  # each word's tokens are pool[place : place + count]
        return self._pool.take(
            np.repeat(places - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        )

    def _add_to_pool(self, words: list[bytes]) -> Array:
        """The start and the number of each word's tokens, as (len(words), 2)."""
        numbers = {b"\n": 0}
        rows = [numbers.setdefault(word, len(numbers)) for word in words]
        encoded = self._vocabulary.encode_exactly([word.decode() for word in numbers])
        encoded[0] = [BOUNDARY]
        counts = np.fromiter(map(len, encoded), np.int64)
        stops = self._used + counts.cumsum()
        self._pool[self._used : stops[-1]] = np.fromiter(itertools.chain.from_iterable(encoded), np.int32)
        self._used = int(stops[-1])
        return np.stack([stops - counts, counts], 1)[rows]
