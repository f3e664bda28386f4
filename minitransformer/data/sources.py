"""Sentence pairs from the places where published corpora keep them: files, tar archives, SGML and Parquet."""

import itertools
import re
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from minitransformer.data.held_out import Pair
from minitransformer.data.text import checked_lines, damaged, decoded, held, open_bytes, side_by_side
from minitransformer.system.errors import UserError

_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg\s*>", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True)
class Text:
    """A file, or the member of a tar archive that has this name, in whatever folder. Either may be a .gz."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.member} in {self.path}" if self.member else str(self.path)

    def lines(self) -> Iterator[str]:
        """This searches the archive before it returns. Bytes that do not decode become NUL."""
        lines = checked_lines(self._text(), str(self), rough=True)
        return itertools.chain(list(itertools.islice(lines, 1)), lines)

    def segments(self) -> list[str]:
        """The sentences of one of WMT's .sgm files. They are not XML: a bare & is just that."""
        text = "\n".join(held(checked_lines(self._text(), str(self)), self))
        if not (segments := _SEGMENT.findall(text)):
            raise UserError(f"{self} holds no <seg> elements: fetch or copy it again")
        return segments

    def _text(self) -> Iterator[str]:
        with ExitStack() as stack:
            file: Any = stack.enter_context(open_bytes(self.path))
            try:
                if self.member:
                    file = self._find_member(stack.enter_context(tarfile.open(fileobj=file)))
                yield from decoded(file, self.path)
            except (EOFError, OSError, tarfile.TarError, zlib.error) as error:
                raise damaged(self.path, error) from None

    def _find_member(self, archive: tarfile.TarFile) -> Any:
        for member in archive:  # reads only as far as it must, and extracts nothing
            if member.isfile() and PurePosixPath(member.name).name.removesuffix(".gz") == self.member:
                return archive.extractfile(member)
        raise UserError(f"there is no {self}: fetch or copy the archive again")


@dataclass(frozen=True)
class TwoTexts:
    """One sentence a line, or one a <seg>. A tar holds one side after the other, so it is opened twice."""

    first: Text
    second: Text

    def __str__(self) -> str:
        if self.first.member:
            return f"{self.first.member} and {self.second}"
        return f"{self.first} and {self.second.path.name}"

    @property
    def paths(self) -> Sequence[Path]:
        return sorted({self.first.path, self.second.path})

    def pairs(self) -> Iterator[Pair]:
        read = Text.segments if ".sgm" in (self.first.member or self.first.path.name) else Text.lines
        with ThreadPoolExecutor(2) as pool:  # each may have gigabytes of other languages to get past
            first, second = pool.map(read, (self.first, self.second))
        return side_by_side(first, second, (self.first, self.second))


@dataclass(frozen=True)
class ParquetFiles:
    """Hugging Face's layout: one column, `translation`, with a field for each language."""

    paths: Sequence[Path]
    languages: tuple[str, str]

    def __str__(self) -> str:
        return f"{self.paths[0]}" + (f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else "")

    def pairs(self) -> Iterator[Pair]:
        for path in self.paths:
            with _parquet(path) as file:
                for batch in file.iter_batches(10_000, columns=["translation"], use_threads=False):
                    column = batch.column(0)
                    fields = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
                    sides = (fields[language].fill_null("").to_pylist() for language in self.languages)
                    yield from zip(*sides, strict=True)


def parquet_languages(path: Path) -> set[str]:
    with _parquet(path) as file:
        columns = (file.schema.column(number).path for number in range(len(file.schema)))
        return {name.partition(".")[2] for name in columns if name.startswith("translation.")}


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"reading {path} needs pyarrow: pip install 'pyarrow>=16'") from None
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        raise damaged(path, error) from None
