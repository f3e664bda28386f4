"""Lines of text from a user's file, however it was saved. Every command reads text through here."""

import bz2
import codecs
import gzip
import itertools
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import Any

from minitransformer.errors import UserError
from minitransformer.storage import PathLike

MAX_LINE_BYTES = 1_000_000  # as UTF-8
MAX_BLANK_LINES = 1_000_000  # in a row. With the line limit, this ends a compressed file of nothing
_CHUNK_BYTES = 1 << 18

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # begins like UTF-16's, so it comes first
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_COMPRESSIONS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ": lzma}

# Bytes that do not decode become NUL, which no text holds. We can then say on which line they were.
codecs.register_error("minitransformer.nul", lambda error: ("\0", getattr(error, "end", 0)))


def clean(text: str) -> str:
    """One spelling for one text: composed accents, single plain spaces, and none at the ends."""
    text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))
    if text.isprintable() and "  " not in text:  # the usual case: no white space is printable but " "
        return text.strip()
    return " ".join(text.split())


def read_lines(path: PathLike, encoding: str | None = None) -> Iterator[str]:
    """The lines of a plain or compressed file, without their endings."""
    with _open(Path(path)) as stream:
        for block in read_blocks(stream, str(path), encoding):
            yield from block


def read_blocks(stream: Any, name: str, encoding: str | None = None) -> Iterator[list[str]]:
    """The lines of a binary stream, as many at a time as have arrived. A terminal gives one at a time."""
    number = blanks = 0
    for lines in _split(_decode(stream, encoding)):
        for line in lines:
            number += 1
            blanks = 0 if line.strip() else blanks + 1
            if len(line) > MAX_LINE_BYTES // 4 and len(line.encode(errors="replace")) > MAX_LINE_BYTES:
                raise _over_the_limit(name, number)
            if "\0" in line:
                raise UserError(
                    f"{name}, line {number} is not {encoding or 'UTF-8'} text, or holds a NUL: "
                    "save the file as UTF-8, or name its encoding, as in --encoding cp1252"
                )
            if blanks > MAX_BLANK_LINES:
                raise UserError(f"{name} has over {MAX_BLANK_LINES:,} blank lines in a row: remove them")
        if lines:
            yield [line.rstrip("\r").removeprefix("\ufeff") for line in lines]


def read_rough_blocks(stream: Any, name: str) -> Iterator[list[str]]:
    """The same, faster, for a corpus that may be dirty: bytes that are no text come as NUL, and CRs stay."""
    number = 0
    for lines in _split(chunk.replace("\ufeff", "") for chunk in _decode(stream, None)):
        if lines and len(longest := max(lines, key=len)) > MAX_LINE_BYTES:
            raise _over_the_limit(name, number + lines.index(longest) + 1)
        number += len(lines)
        yield lines


def _over_the_limit(name: str, number: int) -> UserError:
    return UserError(
        f"{name}, line {number} is over the limit of {MAX_LINE_BYTES:,} bytes: give one sentence a line"
    )


def side_by_side(
    first: Iterable[str], second: Iterable[str], names: tuple[object, object]
) -> Iterator[tuple[str, str]]:
    """Pair up the lines of two files. Their lengths may differ only by blank lines at the end."""
    counts, unmatched = [0, 0], False
    for left, right in itertools.zip_longest(first, second):
        counts[0] += left is not None
        counts[1] += right is not None
        if left is not None and right is not None:
            yield left, right
        elif clean(left or right or ""):
            unmatched = True
    if unmatched:
        raise UserError(
            f"{names[0]} has {counts[0]} lines, but {names[1]} has {counts[1]}: "
            "each line of one must belong to the same line of the other"
        )


def _decode(stream: Any, encoding: str | None) -> Iterator[str]:
    head = stream.read1(_CHUNK_BYTES)
    while head and any(mark.startswith(head) and mark != head for mark in _BYTE_ORDER_MARKS):
        if not (more := stream.read1(_CHUNK_BYTES)):
            break
        head += more
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark))
    encoding = next(marked, encoding or "utf-8")
    try:
        "a".encode(encoding)  # refuses what is no text encoding, such as "zip"
    except (LookupError, UnicodeError):
        raise UserError(f"there is no encoding {encoding!r}: try --encoding cp1252 or latin-1") from None
    decoder = codecs.getincrementaldecoder(encoding)("minitransformer.nul")
    try:
        while head:
            yield decoder.decode(head)
            head = stream.read1(_CHUNK_BYTES)
        yield decoder.decode(b"", final=True)
    except UnicodeError:  # UTF-16 with no byte-order mark
        yield "\0"


def _split(chunks: Iterator[str]) -> Iterator[list[str]]:
    """Only LF ends a line: real corpora have CR and U+2028 inside sentences. With no LF at all, CR does."""
    rest, ending = "", None
    for chunk in chunks:
        rest += chunk
        if ending is None and ("\n" in chunk or len(rest) > MAX_LINE_BYTES):
            ending = "\n" if "\n" in chunk else "\r"
        if ending:
            *lines, rest = rest.split(ending)
            yield lines
            if len(rest) > MAX_LINE_BYTES:
                yield [rest]  # to be refused now, without reading the rest of it
    rest = rest.removesuffix("\x1a")  # the end-of-file mark of DOS
    if rest.strip("\ufeff"):
        yield [rest] if ending else rest.removesuffix("\r").split("\r")


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    """The file's bytes, decompressed if they begin like gzip, bzip2, xz or zip. Nothing is extracted."""
    with path.open("rb") as file, unpacked(file, path) as stream:
        yield stream


@contextmanager
def unpacked(file: Any, path: Path) -> Iterator[Any]:
    """The same for an open file, which is `path` or a member of it."""
    try:
        with _decompressed(file, path) as stream:
            yield stream
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged(path, error) from None


def damaged(path: Path, error: Exception) -> UserError:
    reason = str(error).partition("\n")[0].rstrip(":")
    return UserError(f"{path} is damaged or cut short ({reason}): fetch or copy it again")


def _decompressed(file: BufferedReader, path: Path) -> Any:
    head = file.peek(16)
    for magic, module in _COMPRESSIONS.items():
        if re.match(magic, head):
            return module.open(file)
    if not head.startswith(b"PK\x03\x04"):
        return file
    archive = zipfile.ZipFile(file)
    # Passed over: Tatoeba's _about.txt, and what macOS adds.
    members = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not PurePosixPath(name).name.startswith(("_", "."))
    ]
    if "[Content_Types].xml" in members or "mimetype" in members:
        raise UserError(f"{path} is a spreadsheet or a document: save it as CSV or as plain text")
    if len(members) != 1:
        raise UserError(f"{path} holds {len(members)} files, not one: unpack it and name the one to read")
    try:
        return archive.open(members[0])
    except (RuntimeError, NotImplementedError) as error:
        raise UserError(f"cannot read {path} ({error}): unpack it first") from None
