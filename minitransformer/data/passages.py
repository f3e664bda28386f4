"""Plain text for a language model. It is cut into passages, and each is a target with an empty source."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence

from autograd import Array
from minitransformer.data.corpus import Corpus
from minitransformer.data.held_out import Pair
from minitransformer.data.prepare import Preparation, in_a_row
from minitransformer.data.symbols import MAX_PASSAGE_TOKENS
from minitransformer.data.text import Encoding, clean, read_lines
from minitransformer.data.vocabulary import LINE_BREAK, Vocabulary
from minitransformer.system.outputs import PathLike

Files = PathLike | Sequence[PathLike]

PASSAGE_BYTES = 500  # so that a passage fits in any vocabulary, even if it is spelled in bytes


def prepare_text(
    out: PathLike,
    train: Files,
    valid: Files | None = None,
    test: Files | None = None,
    *,
    vocabulary: int | Vocabulary | None = None,
    encoding: Encoding = None,
) -> Corpus:
    """`vocabulary` is the size of the one to learn, or a model's, to use as it is."""

    def read(files: Files) -> Iterator[Pair]:
        paths = [files] if isinstance(files, str | os.PathLike) else files
        found = itertools.chain.from_iterable(passages(read_lines(path, encoding)) for path in paths)
        return ((passage, passage) for passage in found)  # held-out text is known by its first side

    given = {"train": train, "valid": valid, "test": test}
    splits = {split: read(files) for split, files in given.items() if files is not None}
    return _Passages("text", None, splits, ["valid"] * (valid is None)).write(out, vocabulary)


def passages(lines: Iterable[str]) -> Iterator[str]:
    """As many whole lines as fit. A line that is too long for one is cut between words."""
    passage = ""
    for part in itertools.chain.from_iterable(map(_parts, lines)):
        if len(f"{passage}{part}".encode()) > PASSAGE_BYTES:
            yield passage.rstrip(LINE_BREAK)
            passage = ""
        passage = f"{passage}{part}{LINE_BREAK}".lstrip(LINE_BREAK)
    if passage:
        yield passage.rstrip(LINE_BREAK)


def _parts(line: str) -> Iterator[str]:
    rest, start = clean(line).encode(), 0
    while len(rest) - start > PASSAGE_BYTES:
        part = rest[start : start + PASSAGE_BYTES].decode(errors="ignore")  # without half a character
        part = part.rpartition(" ")[0] or part
        start += len(part.encode())
        yield part.strip()
    yield rest[start:].decode().strip()


def with_line_breaks(passage: str) -> str:
    return passage.replace(LINE_BREAK, "\n")


class _Passages(Preparation):
    unit = "passages"
    longest = MAX_PASSAGE_TOKENS

    def sample(self) -> list[Pair]:
        half = ((text[: len(text) // 2], text[len(text) // 2 :]) for text, _ in super().sample())
        return list(half)  # each character counts once

    def encode(self, sentences: list[str]) -> Array:
        targets = self.vocabulary.encode_exactly(list(map(with_line_breaks, sentences[1::2])))
        return in_a_row([side for target in targets for side in ([], target)])
