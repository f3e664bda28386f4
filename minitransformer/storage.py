"""Atomic writes, and the two kinds of file that carry a format version: JSON and safetensors."""

import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from autograd import Array
from minitransformer.errors import DamagedFile, UserError

PathLike = str | os.PathLike[str]

FORMAT_VERSIONS = {"data": 1, "model": 1, "run": 1, "checkpoint": 1, "ablation": 1}
PARTIAL = ".partial"  # ends the name of anything that is still being written


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` in one step, and only if all went well."""
    partial = _partial_name(path)
    try:
        yield partial
        _flush_to_disk(partial)
        partial.replace(path)
    except OSError as error:
        if error.filename is None or Path(error.filename) == partial:
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill. It becomes `path` only if all went well. Nothing is ever overwritten."""
    if path.exists() and (not path.is_dir() or any(file.suffix != PARTIAL for file in path.iterdir())):
        raise UserError(f"{path} already exists: choose another --out, or delete it first")
    # An empty folder may be a mount point or someone's working directory, so it is filled, not replaced.
    partial = _partial_name(path / "files" if path.exists() else path)
    partial.mkdir(parents=True)
    try:
        yield partial
        files = sorted(partial.iterdir(), key=lambda file: file.suffix == ".json")  # the index goes last
        for file in files:
            _flush_to_disk(file)
        if partial.parent == path:
            for file in files:
                file.rename(path / file.name)
        else:
            partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL}")


def _flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    write_bytes(path, (json.dumps(_stamped(kind, content), indent=2) + "\n").encode())


def read_json(path: Path, kind: str, keys: Mapping[str, type]) -> dict[str, Any]:
    """The object in a file of ours, which must have these keys, of these types."""
    return _parse(path.read_bytes(), path, kind, keys)


def write_arrays(path: Path, kind: str, arrays: Mapping[str, Array], content: Mapping[str, Any]) -> None:
    header = json.dumps(_stamped(kind, {**content, "crc32": _checksum(arrays)}))
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        try:
            safetensors.numpy.save_file(dict(arrays), partial, {"minitransformer": header})
        except safetensors.SafetensorError as error:
            raise UserError(f"cannot write {path} ({error}): make room on the disk") from None
        partial.chmod(mode)  # safetensors leaves it readable by its owner alone


def read_arrays(path: Path, kind: str, keys: Mapping[str, type]) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays and the header. Where no `keys` are asked for, another tool may have written the file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = (file.metadata() or {}).get("minitransformer")
            content = _parse(header or "{}", path, kind, keys) if header or keys else {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (safetensors.SafetensorError, TypeError) as error:
        raise DamagedFile(path, str(error)) from None
    if content and content.get("crc32") != _checksum(arrays):
        raise DamagedFile(path, "its checksum is wrong")
    return arrays, content


def _checksum(arrays: Mapping[str, Array]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum


def _stamped(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"minitransformer-{kind}", "format_version": FORMAT_VERSIONS[kind], **content}


def _parse(text: str | bytes, path: Path, kind: str, keys: Mapping[str, type]) -> dict[str, Any]:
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
    for key, wanted in {"format_version": int, **keys}.items():
        if not isinstance(content.get(key), wanted):
            raise DamagedFile(path, f"{key!r} is missing or wrong")
    return content
