"""The files in a folder or an archive. They are only read, and nothing is unpacked onto the disk."""

import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from marking.explaining import printable
from minitransformer import UserError

ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".rar", ".7z")
ARCHIVE_BYTES = 100_000_000  # for one inside a submission
TAR_BYTES = 1_000_000_000  # once it is decompressed
MOST_ARCHIVES = 20
UNREADABLE = (
    OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, tarfile.TarError, zlib.error,
    lzma.LZMAError,
)  # fmt: skip
# What is added to a name that is taken. Canvas adds -1 to -7 and then a UUID. Moodle and browsers add (1),
# and file managers add "copy" or a number.
AGAIN = re.compile(
    r"(?>-[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[- ]\d+| ?\(\d+\)| (?:- )?[Cc]opy)+(?=\.\w+$)"
)


@dataclass(eq=False)
class File:
    path: PurePosixPath  # an archive counts as a folder, and so does a notebook that writes files
    open: Callable[[], IO[bytes]]
    upload: int = 0  # a later upload has a higher number
    prefix: str = ""  # what Canvas puts before the name
    nesting: int = 0  # how many archives or notebooks it is inside

    def __str__(self) -> str:
        return printable(f"{self.prefix}{self.path}").replace("\n", " ")

    @property
    def name(self) -> str:
        """The name that the student gave it."""
        return AGAIN.sub("", self.path.name.removesuffix(".txt"))

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def read(self, most: int) -> bytes:
        with self.open() as stream:
            content = stream.read(most + 1)
        if len(content) > most:
            raise UserError(f"it is over the limit of {most:,} bytes")
        return content

    def inner(self, path: PurePosixPath | str, opener: Callable[[], IO[bytes]]) -> "File":
        return replace(self, path=self.path / path, open=opener, nesting=self.nesting + 1)


def copy_number(path: PurePosixPath) -> int:
    """The 2 of "work (2).zip"."""
    found = re.search(r"\((\d{1,3})\)\.", path.name)
    return int(found[1]) if found else 0


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "site-packages")


def in_folder(root: Path) -> Iterator[File]:
    def opened(path: Path) -> IO[bytes]:
        if not path.is_file() or not path.resolve().is_relative_to(root.resolve()):
            raise UserError("it is a link to a file that was not handed in")
        return path.open("rb")

    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not _is_clutter(name)]
        for path in (Path(folder, name) for name in names if not _is_clutter(name)):
            yield File(PurePosixPath(path.relative_to(root).as_posix()), partial(opened, path))


def in_archive(stream: IO[bytes], notes: list[str], encoding: str | None = None) -> list[File]:
    """They can be read while `stream` is open. `encoding` is for the names in a zip that declares none."""
    files = {}
    for name, opener in _members(stream, encoding):
        path = PurePosixPath(name.replace("\\", "/").lstrip("/"))
        if ".." in path.parts:
            notes.append(printable(f"{name!r} points outside its archive, and was passed over."))
        elif not any(map(_is_clutter, path.parts)):
            files[path] = File(path, opener)  # of two with one name, the later was added as an update
    return list(files.values())


def _members(stream: IO[bytes], encoding: str | None) -> Iterator[tuple[str, Callable[[], Any]]]:
    if tarfile.is_tarfile(stream):  # first, since a tar file that ends in a zip file passes for one
        tar = tarfile.open(fileobj=stream)  # noqa: SIM115 (closing the stream is enough)
        for member in tar:
            if member.offset_data + member.size > TAR_BYTES:
                raise UserError(f"it holds over {TAR_BYTES:,} bytes")
            if member.isfile():
                yield member.name, partial(tar.extractfile, member)
    elif zipfile.is_zipfile(stream):
        zipped = zipfile.ZipFile(stream, metadata_encoding=encoding)
        for info in zipped.infolist():
            if not info.filename.endswith(("/", "\\")):
                yield info.filename, partial(zipped.open, info)
    else:
        raise UserError("it is damaged, or is neither a zip file nor a tar file")


def unpacked(files: list[File], notes: list[str]) -> tuple[list[File], list[str]]:
    """The files, with its members in the place of each archive. Also why any archive could not be read."""
    waiting, found, problems, opened = sorted(files, key=lambda file: -file.upload), [], [], 0
    for file in waiting:  # which grows
        if not file.name.lower().endswith(ARCHIVES) or opened == MOST_ARCHIVES:
            found.append(file)
            continue
        opened += 1
        try:
            members = in_archive(io.BytesIO(file.read(ARCHIVE_BYTES)), notes)
            waiting += [file.inner(member.path, member.open) for member in members]
        except UNREADABLE as error:
            problems.append(unreadable(file, error))
    return sorted(found, key=lambda file: file.path), problems


def unreadable(archive: object, error: Exception) -> str:
    return printable(f"{archive} cannot be read ({error}). Hand in a zip file of the folder `exercises`.")
