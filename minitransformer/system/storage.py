"""Our stored files, and the one rule for opening them: each is held to its checksum before it is used.

A JSON file or a safetensors header has a format version and a checksum of its own. It also holds those of
the arrays or files that it describes. The first format had fewer, and is checked as far as it can be.
"""

import errno
import hashlib
import json
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from minitransformer.system.errors import DamagedFile, UserError
from minitransformer.system.sharing import patiently
from minitransformer.system.writing import replacing, write_bytes

T = TypeVar("T")
Array = np.ndarray[Any, Any]

FORMAT_VERSIONS = {"data": 3, "model": 3, "run": 3, "checkpoint": 3, "ablation": 2}
MAX_JSON_BYTES = 10_000_000


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    write_bytes(path, (json.dumps(_stamped(kind, content), indent=2) + "\n").encode())


def read_json(path: Path, kind: str, record: type[T]) -> T:
    """The object in a file of ours, as a dataclass or any other type that msgspec can check."""
    with patiently(path.open, "rb") as file:
        return as_record(_parse(file.read(MAX_JSON_BYTES), path, kind), record, path)


def as_record(content: Mapping[str, Any], record: type[T], path: Path) -> T:
    try:
        return msgspec.convert(content, record)
    except msgspec.ValidationError as error:
        raise DamagedFile(path, str(error)) from None


def write_arrays(path: Path, kind: str, arrays: Mapping[str, Array], content: Mapping[str, Any]) -> int:
    """Returns the checksum of the arrays."""
    crc32 = _crc32(arrays)
    header = json.dumps(_stamped(kind, {**content, "crc32": crc32, "layout_crc32": _layout(arrays)}))
    laid_out = {name: np.asarray(array, order="C") for name, array in arrays.items()}  # strides are not saved
    with replacing(path) as partial:
        mode = partial.stat().st_mode
        try:
            safetensors.numpy.save_file(laid_out, partial, {"minitransformer": header})
        except safetensors.SafetensorError as error:
            if not (found := re.search(r"([^:]+) \(os error (\d+)\)", str(error))):
                raise OSError(errno.EIO, str(error), str(path)) from None
            number = int(found[2])  # given twice, since Windows reads its own numbers from the last place
            raise OSError(number, found[1].strip(" ."), str(path), number) from None
        partial.chmod(mode)  # safetensors leaves it readable by its owner alone
    return crc32


class ArrayFile:
    """An open safetensors file. It keeps its content until it is read, even if a run tries to delete it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with patiently(path.open, "rb"):  # while we have it open, Windows cannot refuse safetensors
                self._file: Any = safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError as error:
            raise DamagedFile(path, str(error)) from None

    def read(self, kind: str) -> tuple[dict[str, Array], dict[str, Any]]:
        """The arrays and the header, once. A file that another tool wrote has an empty header."""
        with self._file as file:
            header = (file.metadata() or {}).get("minitransformer")
            content = _parse(header, self.path, kind) if header else {}
            try:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            except (safetensors.SafetensorError, TypeError) as error:
                raise DamagedFile(self.path, str(error)) from None
        layout = _layout(arrays)
        stored = content.get("crc32"), content.get("layout_crc32", layout)  # format 1 lacks the second
        if content and stored != (_crc32(arrays), layout):
            raise DamagedFile(self.path, "its checksum is wrong")
        return arrays, content


class MappedFile:
    """A file of any size as an array. It keeps its content if it is deleted, or another takes its name."""

    def __init__(self, path: Path) -> None:
        self.path, self.hash = path, ""  # until it is first read through
        with path.open("rb") as file:
            self._seen = os.fstat(file.fileno())
            self._bytes = np.asarray(np.memmap(file, "u1", "r")) if self._seen.st_size else np.zeros(0, "u1")

    def array(self, dtype: Any) -> Array:
        return self._bytes[: len(self._bytes) - len(self._bytes) % np.dtype(dtype).itemsize].view(dtype)

    def sha256(self) -> str:
        self.hash = self.hash or self._read_through()
        return self.hash

    def _read_through(self) -> str:
        with suppress(OSError), self.path.open("rb") as file:  # the mapping would count as our memory
            if os.path.samestat(os.fstat(file.fileno()), self._seen):
                return hashlib.file_digest(file, "sha256").hexdigest()
        return hashlib.sha256(self._bytes.data).hexdigest()

    def check_unchanged(self) -> None:
        """`cp` writes into a file that exists, and a mapping would follow that."""
        with suppress(OSError):
            now, seen = self.path.stat(), self._seen
            touched = now.st_size != seen.st_size or now.st_mtime_ns != seen.st_mtime_ns
            if touched and os.path.samestat(now, seen):
                if now.st_size != seen.st_size or self.hash not in ("", self._read_through()):
                    raise DamagedFile(self.path, "it was overwritten while it was in use")
                self._seen = now


def check_files(files: Sequence[MappedFile], hashes: Mapping[str, str]) -> None:
    """The first time, this reads them through, each on a thread. After that it costs next to nothing."""
    for file in files:
        file.check_unchanged()
    if unread := [file for file in files if not file.hash]:
        with ThreadPoolExecutor() as pool:
            list(pool.map(MappedFile.sha256, unread))
    for file in files:
        if hashes.get(file.path.name, file.hash) != file.hash:
            raise DamagedFile(file.path, "its checksum is wrong")


def _crc32(arrays: Mapping[str, Array]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum


def _layout(arrays: Mapping[str, Array]) -> int:
    return _checksum({name: [array.dtype.name, array.shape] for name, array in arrays.items()})


def _checksum(content: Mapping[str, Any]) -> int:
    """Of the values, so that other spacing or line endings do no harm."""
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _stamped(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    stamped = {"format": f"minitransformer-{kind}", "format_version": FORMAT_VERSIONS[kind], **content}
    return stamped | {"checksum": _checksum(stamped)}


def _parse(text: str | bytes, path: Path, kind: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        raise DamagedFile(path, "it is not valid JSON") from None
    if not isinstance(content, dict) or content.get("format") != f"minitransformer-{kind}":
        raise UserError(f"{path} is not a minitransformer {kind} file: only our own can be opened")
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSIONS[kind]:
        raise UserError(
            f"{path} has format version {version}, which is newer than this program's "
            f"({FORMAT_VERSIONS[kind]}): upgrade minitransformer"
        )
    if (version != 1 or "checksum" in content) and content.pop("checksum", None) != _checksum(content):
        raise DamagedFile(path, "its checksum is wrong, so it has changed since it was written")
    if not isinstance(version, int):
        raise DamagedFile(path, "'format_version' is missing or wrong")
    return content
