"""A class's bulk download from Canvas or Moodle, sorted by student. Its names are all that there is to go by.

Canvas:  doejane_LATE_123_4567_FILE, with the ids of the user and of the upload
Moodle:  Jane Doe_123_assignsubmission_file/FILE, with the participant's id. Older ones have _/ or _ for the /
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from marking.explaining import printable
from marking.files import UNREADABLE, File, copy_number, in_archive, in_folder
from marking.students import Student
from marking.submissions import Wanted, collect
from minitransformer import UserError
from minitransformer.system.console import tell

_UPLOAD = r"_(?:(?P<upload>\d+)_|(?=(?:text|link)\.html$))(?P<file>.+)"
LAYOUTS = [  # Moodle's comes first, since a name in it could pass for Canvas's
    ("moodle", r"(?:.*?/)??(?P<name>[^/]*?)_(?P<id>\d+)_assignsubmission_[a-z]+(?:_?/|_)(?P<file>.+)"),
    ("canvas", r"(?:.*?/)??(?P<late>LATE_)?(?P<name>)(?P<id>anon_[A-Za-z0-9]{5})" + _UPLOAD),
    ("canvas", r"(?:.*?/)??(?P<name>[^/]*?)_(?P<late>(?i:late)_)?(?P<id>\d+)" + _UPLOAD),
]


class Upload(NamedTuple):
    file: File
    name: str  # the student's
    late: bool


def read_class(path: Path, wanted: Wanted, starters: Mapping[str, str]) -> list[Student]:
    with _opened(path) as entries:
        uploads, strays = _sort(entries)
        if len({system for system, _ in uploads}) != 1:
            raise UserError(
                f"{path} is not one bulk download from Canvas or Moodle. Give it as it came, or leave out "
                "--class and name each submission"
            )
        for stray in strays:
            tell(f"warning: {stray} is named for no student, and was passed over")
        students, names = [], Counter(theirs[-1].name for theirs in uploads.values())
        for (system, number), theirs in uploads.items():
            last = theirs[-1]
            name = last.name if names[last.name] == 1 else f"{last.name} ({number})"
            late = last.late if system == "canvas" else None
            submission = collect([upload.file for upload in theirs], wanted, starters)
            students.append(Student(name, path, submission, system, number, late))
        return students


@contextmanager
def _opened(path: Path) -> Iterator[list[File]]:
    with ExitStack() as stack:
        notes: list[str] = []
        try:
            if path.is_dir():
                entries = list(in_folder(path))
            else:  # both systems write UTF-8, though not every version says so
                entries = in_archive(stack.enter_context(path.open("rb")), notes, "utf-8")
        except UNREADABLE as error:
            raise UserError(f"{path} cannot be read ({error}): download it again") from None
        for note in notes:
            tell(f"warning: {note}")
        yield entries


def _sort(entries: list[File]) -> tuple[dict[tuple[str, str], list[Upload]], list[File]]:
    """The uploads of each (system, id), oldest first, and the files that are nobody's."""
    uploads, strays = defaultdict(list), []
    for entry in sorted(entries, key=lambda entry: entry.path):
        matches = ((system, re.fullmatch(pattern, str(entry.path), re.DOTALL)) for system, pattern in LAYOUTS)
        system, found = next(((system, match.groupdict()) for system, match in matches if match), ("", {}))
        if not system:
            strays.append(entry)
            continue
        name = printable(unicodedata.normalize("NFC", found["name"] or found["id"])).replace("\n", " ")
        path = PurePosixPath(found["file"])
        if system == "canvas":
            prefix = str(entry.path).removesuffix(found["file"]).rpartition("/")[2]
            file = File(path, entry.open, int(found["upload"] or 0), prefix)
        else:  # Moodle neither numbers nor dates its uploads, but it adds (1) to a name that is taken
            file = File(path, entry.open, copy_number(path))
        uploads[system, found["id"]].append(Upload(file, name, bool(found.get("late"))))
    for theirs in uploads.values():
        theirs.sort(key=lambda upload: upload.file.upload)
    return uploads, strays
