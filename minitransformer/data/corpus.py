"""A prepared corpus on disk. docs/formats.md describes the files."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from autograd import Array
from minitransformer import storage
from minitransformer.data.text import read_lines
from minitransformer.data.vocabulary import Vocabulary
from minitransformer.errors import DamagedFile, UserError
from minitransformer.symbols import END, PAD

INDEX_FILE = "data.json"
SIDES = ("source", "target")
_OFFSET = np.dtype("<i8")


def _token_type(vocabulary: Vocabulary) -> np.dtype[Any]:
    return np.dtype("<u2" if len(vocabulary) <= 2**16 else "<u4")


@dataclass(frozen=True)
class Sentences:
    """Sentence i is tokens[offsets[i] : offsets[i + 1]], and ends with the end symbol."""

    tokens: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def lengths(self) -> Array:
        return np.diff(self.offsets).astype(np.int32)

    def padded(self, rows: Array) -> Array:
        """These sentences as one array (len(rows), longest)."""
        starts, stops = self.offsets[rows], self.offsets[rows + 1]
        places = starts[:, None] + np.arange((stops - starts).max())
        return np.where(places < stops[:, None], self.tokens.take(places, mode="clip"), PAD).astype(np.int64)


@dataclass(frozen=True)
class Split:
    source: Sentences
    target: Sentences

    def __len__(self) -> int:
        return len(self.source)


class Corpus:
    """What `prepare` wrote. Tokens are memory-mapped, so its size does not matter."""

    def __init__(self, folder: storage.PathLike) -> None:
        self.folder = Path(folder)
        if not (self.folder / INDEX_FILE).is_file():
            raise UserError(
                f"{folder} is not a prepared corpus ({INDEX_FILE} is missing): "
                "make one with `minitransformer prepare`"
            )
        keys = {"name": str, "pairs": dict, "dropped": dict, "vocabulary_sha256": str, "train_sha256": str}
        self.index = storage.read_json(self.folder / INDEX_FILE, "data", keys)
        self.name: str = self.index["name"]
        self.pairs: dict[str, int] = self.index["pairs"]
        self.vocabulary = Vocabulary.load(self.folder, self.index["vocabulary_sha256"])
        self.fingerprint: str = self.index["train_sha256"]

    def split(self, name: str) -> Split:
        """The pairs as tokens. Pairs with an empty or over-long side are not among them."""
        self._require(name)
        split = Split(*(self._sentences(f"{name}.{side}") for side in SIDES))
        if len(split.source) != len(split.target):
            raise DamagedFile(self.folder, f"the two sides of {name} differ in length")
        return split

    def text(self, name: str) -> tuple[list[str], list[str]]:
        """Every source and reference of "valid" or "test". They have never been through the tokeniser."""
        self._require(name)
        if name == "train":
            raise UserError("only the valid and test splits keep their text: choose one of them")
        source, target = (list(read_lines(self.folder / f"{name}.{side}.txt")) for side in SIDES)
        if not len(source) == len(target) == self.pairs[name]:
            raise DamagedFile(self.folder, f"the text of {name} does not have {self.pairs[name]} lines")
        return source, target

    def _require(self, name: str) -> None:
        if not self.pairs.get(name):
            raise UserError(
                f"{self.folder} has no {name} split, only {' and '.join(self.pairs)}: "
                f"choose another with --split, or prepare it again with --{name}"
            )

    def _sentences(self, stem: str) -> Sentences:
        offsets = _map(self.folder / f"{stem}.offsets", _OFFSET)
        tokens = _map(self.folder / f"{stem}.tokens", _token_type(self.vocabulary))
        if len(offsets) == 0 or offsets[-1] != len(tokens):
            raise DamagedFile(self.folder, f"{stem}.tokens and {stem}.offsets do not match")
        return Sentences(tokens, offsets)


def _map(path: Path, dtype: np.dtype[Any]) -> Array:
    count = path.stat().st_size // dtype.itemsize
    return np.asarray(np.memmap(path, dtype, "r", shape=count)) if count else np.zeros(0, dtype)


class SentenceWriter:
    """Appends to the two files of one side of a split."""

    def __init__(self, tokens: BinaryIO, offsets: BinaryIO, vocabulary: Vocabulary) -> None:
        self._tokens, self._offsets, self._dtype = tokens, offsets, _token_type(vocabulary)
        self.token_count = 0
        self.hash = hashlib.sha256()
        offsets.write(np.zeros(1, _OFFSET).tobytes())

    def write(self, sentences: Sequence[list[int]]) -> None:
        tokens = np.array([token for sentence in sentences for token in (*sentence, END)], self._dtype)
        self.write_array(tokens, np.array([len(sentence) + 1 for sentence in sentences]))

    def write_array(self, tokens: Array, counts: Array) -> None:
        """Sentences in a row, with their end symbols. `counts` says how many tokens each has."""
        stored = tokens.astype(self._dtype, copy=False).tobytes()
        self._tokens.write(stored)
        self._offsets.write((self.token_count + counts.cumsum()).astype(_OFFSET).tobytes())
        self.hash.update(stored)
        self.token_count += len(tokens)


@contextmanager
def split_writers(folder: Path, split: str, vocabulary: Vocabulary) -> Iterator[list[SentenceWriter]]:
    """One writer for the source, and one for the target."""
    with ExitStack() as stack:

        def create(name: str) -> BinaryIO:
            return stack.enter_context((folder / f"{split}.{name}").open("wb"))

        yield [
            SentenceWriter(create(f"{side}.tokens"), create(f"{side}.offsets"), vocabulary) for side in SIDES
        ]
