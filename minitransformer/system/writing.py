"""Writing that is all or nothing: a file or a folder gets its name only when it is whole."""

import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from typing import Any, BinaryIO

import portalocker

from minitransformer.system.errors import UserError
from minitransformer.system.sharing import patiently

PARTIAL = ".partial"  # ends the name of anything that is still being written
_OWNER_FILE = "in-use"  # in a staging folder, and locked for as long as its process lives


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` in one step, and only if all went well."""
    _remove_abandoned(path, path.parent)
    with _staged(path, path.parent) as partial:
        partial.touch()
        if path.exists():
            shutil.copymode(path, partial)
        yield partial
        _flush_to_disk(partial)
        if sys.platform != "win32":
            with suppress(OSError):  # there may be no older file, and only root may give one away
                os.chown(partial, -1, path.stat().st_gid)
                os.chown(partial, path.stat().st_uid, -1)
        patiently(partial.replace, path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill. It becomes `path` only if all went well. Nothing is ever overwritten."""
    if path.exists() and (not path.is_dir() or any(file.suffix != PARTIAL for file in path.iterdir())):
        raise UserError(f"{path} already exists: choose another --out, or delete it first")
    # An empty folder may be a mount point or someone's working directory, so it is filled, not replaced.
    place = path if path.exists() else path.parent
    place.mkdir(parents=True, exist_ok=True)
    if not _remove_abandoned(path, place):
        raise UserError(f"another process is making {path}: wait for it, or stop it")
    with _staged(path, place) as partial:
        partial.mkdir()
        yield partial
        files = sorted(partial.iterdir(), key=lambda file: file.suffix == ".json")  # the index goes last
        for file in files:
            _flush_to_disk(file)
        if place == path:
            for file in files:
                patiently(file.rename, path / file.name)
        else:
            patiently(partial.rename, path)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial, create(partial) as file:
        file.write(content)


def create(path: Path, mode: str = "w") -> BinaryIO:
    """A binary file to write, whose errors name it. Python's own do so only when they are opened."""

    class Named(io.FileIO):
        def write(self, data: Any, /) -> int:
            with naming(path):
                return super().write(data)

    return io.BufferedWriter(patiently(Named, path, mode))


def create_text(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(create(path), "utf-8", newline="\n")


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Give this file name to any error of the block that has none."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(name)
        raise


def claim(file: BinaryIO) -> bool | None:
    """Lock a file until it is closed or this process dies. False if it is taken, None if locks fail here."""
    try:
        portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.LockException as error:
        return False if isinstance(error, portalocker.AlreadyLocked) else None
    return True


def _remove_abandoned(path: Path, place: Path) -> bool:
    """Delete what killed attempts at `path` left. False if another attempt is still alive."""
    alone = True
    for owner in place.glob(f".{escape(path.name[:50])}.{'?' * 8}{PARTIAL}/{_OWNER_FILE}"):
        with suppress(OSError):  # it has just finished, or is another user's
            with owner.open("rb+") as file:
                free = claim(file)
            alone &= free is not False
            if free:
                shutil.rmtree(owner.parent)
    return alone


@contextmanager
def _staged(path: Path, place: Path) -> Iterator[Path]:
    """Yield where to make `path`: in a hidden folder, which also catches libraries' temporary files."""
    staging = place / f".{path.name[:50]}.{secrets.token_hex(4)}{PARTIAL}"
    partial = staging / f"new{path.suffix}"
    try:
        staging.mkdir()
        with create(staging / _OWNER_FILE) as owner:
            claim(owner)
            yield partial
    except OSError as error:  # a user knows only the final name
        failed = Path(str(error.filename))
        if failed.is_relative_to(staging):
            inside = failed.relative_to(partial) if failed.is_relative_to(partial) else ""
            error.filename = str(path / inside)
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _flush_to_disk(path: Path) -> None:
    with naming(path), patiently(path.open, "rb+") as file:
        os.fsync(file.fileno())
