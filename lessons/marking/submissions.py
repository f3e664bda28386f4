"""Find a student's files in a folder or a zip file. They are only read, and nothing is unpacked."""

import difflib
import io
import lzma
import os
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, TypeAlias

from marking.explaining import printable
from marking.parts import CHECKS
from minitransformer import UserError
from minitransformer.data.text import read_blocks

FILE_BYTES = 1_000_000
ZIP_BYTES = 100_000_000  # for one inside another
MOST_HELPERS = 50
UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

Entries: TypeAlias = dict[PurePosixPath, Callable[[], IO[bytes]]]


@dataclass
class Submission:
    files: dict[str, str] = field(default_factory=dict)  # the answers, and modules that lie beside them
    problems: dict[str, str] = field(default_factory=dict)  # for each exercise that is not among them
    notes: list[str] = field(default_factory=list)

    def problem_with(self, file_name: str) -> str:
        return self.problems.get(file_name, "")


def name_of(path: Path) -> str:
    name = Path(os.path.abspath(path)).name
    name = name[:-4] if name.lower().endswith(".zip") and not path.is_dir() else name
    return printable(unicodedata.normalize("NFC", name)).replace("\n", " ")


def read_submission(path: Path, wanted: Sequence[str]) -> Submission:
    """The files named in `wanted`, wherever in it they are."""
    submission = Submission()
    try:
        if path.is_dir():
            _collect(dict(_folder_entries(path)), wanted, submission)
        elif path.suffix.lower() == ".py":
            _collect({PurePosixPath(path.name): partial(io.FileIO, path)}, wanted, submission)
        else:
            with zipfile.ZipFile(path) as archive:
                _collect(_zip_entries(archive, submission.notes), wanted, submission)
    except UNREADABLE as error:
        problem = f"The submission cannot be read as a folder or a zip file ({error}). Ask for it again."
        return Submission(problems=dict.fromkeys(wanted, problem))
    return submission


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "site-packages")


def _folder_entries(root: Path) -> Iterator[tuple[PurePosixPath, Callable[[], IO[bytes]]]]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not _is_clutter(name)]
        for path in (Path(folder, name) for name in names if not _is_clutter(name)):
            if path.is_file() and path.resolve().is_relative_to(root.resolve()):  # a link could lead anywhere
                yield PurePosixPath(path.relative_to(root).as_posix()), partial(io.FileIO, path)


def _zip_entries(archive: zipfile.ZipFile, notes: list[str]) -> Entries:
    entries: Entries = {}
    outside = []
    for member in archive.infolist():
        path = PurePosixPath(member.filename.replace("\\", "/"))
        if ".." in path.parts:
            outside.append(member.filename)
        elif not member.is_dir() and not any(map(_is_clutter, path.parts)):
            entries[path] = partial(archive.open, member)
    notes += [
        printable(f"{name!r} points outside the zip file, and was passed over.") for name in outside[:3]
    ]
    return entries


def _collect(entries: Entries, wanted: Sequence[str], submission: Submission) -> None:
    zips = [path for path in entries if path.suffix.lower() == ".zip"]
    if len(zips) == 1 and not {path.name.lower() for path in entries} & set(map(str.lower, wanted)):
        with entries[zips[0]]() as file:  # a course's site often wraps what was uploaded in a folder
            entries = _zip_entries(zipfile.ZipFile(io.BytesIO(file.read(ZIP_BYTES))), submission.notes)

    homes = set()
    for name in wanted:
        try:
            path = _choose(entries, name, submission.notes)
            submission.files[name] = _text(entries, path)
            homes.add(path.parent)
        except UNREADABLE as error:
            submission.problems[name] = str(error) if isinstance(error, UserError) else f"{name}: {error}"

    beside = [path for path in sorted(entries) if path.parent in homes and path.suffix == ".py"]
    for path in [path for path in beside if path.stem.isidentifier() and len(path.name) < 60][:MOST_HELPERS]:
        if path.name.lower() not in map(str.lower, [*wanted, *submission.files]):
            try:
                submission.files[path.name] = _text(entries, path)
            except UNREADABLE:
                continue  # an answer that imports it will say so


def _choose(entries: Entries, name: str, notes: list[str]) -> PurePosixPath:
    def rank(path: PurePosixPath) -> tuple[bool, bool, int]:
        is_our_source = path.with_name(path.stem + CHECKS) in entries  # they handed in the whole clone
        return is_our_source, path.parent.name.lower() != "exercises", len(path.parts)

    found = sorted(
        (path for path in entries if path.name.lower() == name.lower()), key=lambda p: (rank(p), p)
    )
    if not found:
        same_lesson = [path.name for path in entries if path.name[:4] == name[:4] and ".py" in path.name]
        near = difflib.get_close_matches(name, [other for other in same_lesson if "_checks" not in other], 1)
        raise UserError(f"{name} is missing." + "".join(f" Should {other} have that name?" for other in near))
    best, *rivals = [path for path in found if rank(path) == rank(found[0])]
    if different := [path for path in rivals if _text(entries, path) != _text(entries, best)]:
        raise UserError(
            f"{best} and {different[0]} differ, so neither was marked. Keep one, or if this is a folder of "
            "submissions, name each of them, as in FOLDER/*."
        )
    if len(found) > 1:
        notes.append(printable(f"There are {len(found)} files named {name}, and {best} was marked."))
    return best


def _text(entries: Entries, path: PurePosixPath) -> str:
    with entries[path]() as file:
        content = file.read(FILE_BYTES + 1)
    if len(content) > FILE_BYTES:
        raise UserError(f"{path.name} is over the limit of {FILE_BYTES:,} bytes.")
    for encoding in ("utf-8", "latin-1"):  # the second reads any code page well enough: only comments differ
        try:
            blocks = read_blocks(io.BytesIO(content), path.name, encoding)
            return "".join(f"{line}\n" for block in blocks for line in block)
        except UserError:
            continue
    raise UserError(f"{path.name} is not a text file. Save it as UTF-8.")
