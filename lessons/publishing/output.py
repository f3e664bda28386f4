"""A folder in which we replace or delete only files that we wrote, and that nobody has changed since."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from pathlib import Path

from publishing import CourseError, tell

RECORD = ".built.json"  # the SHA-256 of each file as we wrote it


class Output:
    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise CourseError(f"{folder} is not a folder: choose another")
        self.folder = folder
        self.sums: dict[str, str] = {}
        if (record := folder / RECORD).exists():
            try:
                self.sums = dict(json.loads(record.read_bytes())["sha256"])
            except (ValueError, KeyError, TypeError):
                raise CourseError(f"{record} is damaged, or is not ours: choose another folder") from None

    def claim(self, part: str) -> None:
        """Refuse to mix our files into a subfolder that is wholly someone else's."""
        path = self.folder / part
        taken = path.exists() and (not path.is_dir() or any(path.iterdir()))
        if taken and not any(name.startswith(f"{part}/") for name in self.sums):
            raise CourseError(f"{path} was not made by this command: move it, or choose another folder")

    def write(self, files: Mapping[str, bytes]) -> None:
        try:
            for name, content in files.items():
                path = self.folder / name
                if path.is_file() and path.read_bytes() == content:
                    self.sums[name] = _sum(content)
                elif self._is_ours(name) or not (path.exists() or path.is_symlink()):
                    _replace(path, content)
                    self.sums[name] = _sum(content)
                else:
                    tell(f"kept your {path}: delete or rename it to get a new one")
        finally:
            _replace(self.folder / RECORD, json.dumps({"sha256": self.sums}, indent=1).encode())

    def mirror(self, part: str, source: Path) -> None:
        """Copy `source` into a subfolder, and remove what only earlier builds needed there."""
        files = {f"{part}/{name}": (source / name).read_bytes() for name in _files_in(source)}
        for name in (f"{part}/{name}" for name in _files_in(self.folder / part)):
            if name not in files and self._is_ours(name):
                (self.folder / name).unlink()
                del self.sums[name]
        self.write(files)

    def _is_ours(self, name: str) -> bool:
        path = self.folder / name
        return path.is_file() and not path.is_symlink() and self.sums.get(name) == _sum(path.read_bytes())


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _sum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _replace(path: Path, content: bytes) -> None:
    """In one step: half a file would pass for someone's edit, and never be replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
