"""What a long job needs of the disk: room, and that no other process is doing the same job."""

import errno
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from typing import BinaryIO

from minitransformer import storage
from minitransformer.errors import UserError

_CLAIM_FILE = "in-use"


def require_room(needs: Mapping[Path, int], cure: str) -> None:
    """`needs` gives the bytes to be written into each folder. Those that share a disk are added up."""
    disks: dict[int, list[Path]] = {}
    for folder in needs:
        disks.setdefault(_existing(folder).stat().st_dev, []).append(folder)
    for folders in disks.values():
        needed, free = sum(needs[folder] for folder in folders), shutil.disk_usage(_existing(folders[0])).free
        if needed > free:
            names = " and ".join(str(folder) for folder in folders if needs[folder])
            raise UserError(
                f"{needed / 1e9:,.2f} GB must be written to {names}, "
                f"and that disk has {free / 1e9:,.2f} GB free: {cure}"
            )


def _existing(path: Path) -> Path:
    return next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())


def claim(file: BinaryIO) -> bool:
    """Lock a file until it is closed or this process dies. False if another process has it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(2**40)  # far past the end, since a locked byte cannot be read
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # some network file systems have no locks, and we go on without
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


@contextmanager
def large_new_folder(path: Path) -> Iterator[Path]:
    """Like `storage.new_folder`, but what a killed attempt left is removed first: it may be gigabytes."""
    patterns = {path.parent: f".{escape(path.name)}.{'?' * 8}", path: ".files.*"}
    for place, pattern in patterns.items():
        for marker in place.glob(f"{pattern}{storage.PARTIAL}/{_CLAIM_FILE}"):
            with suppress(FileNotFoundError), marker.open("rb+") as file:
                if not claim(file):
                    raise UserError(f"another process is preparing {path}: wait for it, or stop it")
            shutil.rmtree(marker.parent, ignore_errors=True)
    with storage.new_folder(path) as folder:
        with (folder / _CLAIM_FILE).open("wb") as mine:
            claim(mine)
            yield folder
        (folder / _CLAIM_FILE).unlink()
