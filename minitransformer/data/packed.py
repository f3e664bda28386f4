"""Tokenising millions of sentences. A packed sentence is the bytes of its tokens, as they lie on disk."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from minitransformer.data.corpus import SIDES, SentenceWriter
from minitransformer.data.text import clean
from minitransformer.data.vocabulary import Vocabulary
from minitransformer.symbols import END

MOST_WORDS = 2_000_000  # remembered at once, at about 170 bytes each


class Packer:
    """No token spans a space, so each word is tokenised once and looked up from then on."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._dtype = np.dtype("<u2" if len(vocabulary) <= 2**16 else "<u4")
        self.token_bytes = self._dtype.itemsize
        self._known: dict[str, bytes] = {}

    def pack(self, lines: Sequence[str]) -> list[bytes]:
        """The tokens of `Vocabulary.encode`, without the end symbol."""
        if len(self._known) > MOST_WORDS:  # the older half holds the frequent words
            self._known = dict(itertools.islice(self._known.items(), MOST_WORDS // 2))
        sentences = [line.split() for line in lines]
        new = list(set(itertools.chain.from_iterable(sentences)).difference(self._known))
        if new:
            for word, tokens in zip(new, self._vocabulary.encode_cleaned(list(map(clean, new))), strict=True):
                self._known[word] = np.array(tokens, self._dtype).tobytes()
        look_up = self._known.__getitem__
        return [b"".join(map(look_up, words)) for words in sentences]


class PackedWriter(SentenceWriter):
    def write_packed(self, sentences: Sequence[bytes]) -> None:
        tokens = np.array(END, self._dtype).tobytes().join([*sentences, b""])
        lengths = np.fromiter(map(len, sentences), np.int64) // self._dtype.itemsize + 1
        self._tokens.write(tokens)
        self._offsets.write((self.token_count + lengths.cumsum()).astype("<i8").tobytes())
        self.hash.update(tokens)
        self.token_count += int(lengths.sum())


@contextmanager
def packed_writers(folder: Path, vocabulary: Vocabulary) -> Iterator[list[PackedWriter]]:
    """One writer for the source of the training split, and one for its target."""
    with ExitStack() as stack:
        writers = []
        for side in SIDES:
            paths = (folder / f"train.{side}.{kind}" for kind in ("tokens", "offsets"))
            tokens, offsets = (stack.enter_context(path.open("wb")) for path in paths)
            writers.append(PackedWriter(tokens, offsets, vocabulary))
        yield writers
