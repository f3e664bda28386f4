"""Downloads, checked and cached. An interrupted one resumes, within the same run or in the next."""

import hashlib
import logging
import os
import re
import time
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from tqdm import tqdm

from minitransformer.system import __version__, writing
from minitransformer.system.errors import UserError
from minitransformer.system.sharing import patiently

log = logging.getLogger(__name__)

PAUSES: Sequence[float] = (1, 2, 4, 8, 15, 30, 60)  # seconds, after each try in a row that gets no further
_HEADERS = {"User-Agent": f"minitransformer/{__version__}", "Accept-Encoding": "identity"}
_TRY_LATER = (408, 429, 500, 502, 503, 504)
_RANGE_PAST_THE_END = 416


def cache_folder(corpus: str = "") -> Path:
    usual = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(os.environ.get("MINITRANSFORMER_CACHE") or Path(usual, "minitransformer"), corpus)


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str | None  # as in "md5:88ba...". None for a zip, which has checksums of its own
    most_bytes: int = 500_000_000  # the size, or a bound where no size is published

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def is_intact(self, source: Path | int) -> bool:
        """A file that we have locked is given by its descriptor, since Windows lets no other read it."""
        with open(source, "rb", closefd=not isinstance(source, int)) as file:
            if self.checksum is None:
                return _is_whole_zip(file)
            algorithm, _, expected = self.checksum.partition(":")
            file.seek(0)
            digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
        return digest.hexdigest() == expected

    def compare(self, path: Path) -> None:
        """Warn if a user's own copy is not the published file. It is used all the same."""
        if path.name == self.name and not self.is_intact(path):
            log.warning(f"{path} is not the published file, so scores may not compare with published ones")

    def bytes_to_come(self, folder: Path) -> int:
        if (folder / self.name).is_file():
            return 0
        partial = folder / f"{self.name}{writing.PARTIAL}"
        return max(0, self.most_bytes - (partial.stat().st_size if partial.is_file() else 0))

    def failure(self, reason: object) -> UserError:
        cure = "fetch it by hand, and pass its folder with --from DIR"
        return UserError(f"cannot download {self.url} ({reason}): {cure}")


class _Interrupted(Exception):
    """A failure that another try may get past."""


def fetch(download: Download, folder: Path, patient: bool = False) -> Path:
    """The copy in `folder`. It gets its name only when it is whole and passes its checksum.

    Unless `patient`, a server that has sent nothing is not tried again: there may be no network.
    """
    path, partial = folder / download.name, folder / f"{download.name}{writing.PARTIAL}"
    if path.is_file():
        if download.is_intact(path):
            return path
        log.warning(f"{path} does not pass its checksum, so it is downloaded again")
        path.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    with writing.create(partial, "a+") as file:
        if writing.claim(file) is False:
            raise UserError(f"another process is downloading {partial}: wait for it, or stop it")
        try:
            _fill(download, file, patient)
        finally:
            if _size(file) == 0:
                file.close()
                partial.unlink()
    return patiently(partial.replace, path)


def fetch_all(downloads: Sequence[Download], folder: Path) -> None:
    """Ask the server for every file first, so as not to learn of a missing one after an hour."""
    for download in downloads:
        if not (folder / download.name).is_file():
            try:
                _request(download, 0).close()
            except _Interrupted:
                continue  # the server is there, and the download itself will try again
            except OSError as error:
                raise download.failure(_reason(error)) from None
    log.info(f"checking and completing the downloads in {folder}")
    for download in sorted(downloads, key=lambda download: download.most_bytes):
        fetch(download, folder, patient=True)


def _fill(download: Download, file: BinaryIO, patient: bool) -> None:
    """Download the rest, and retry for as long as the attempts make progress."""
    import requests

    inherited = furthest = _size(file)
    pauses = iter(PAUSES if patient else ())
    log.info(f"downloading {download.url}" + (f", from byte {inherited:,}" if inherited else ""))
    while True:
        try:
            _append_the_rest(download, file)
            break
        except (requests.RequestException, _Interrupted) as error:
            reason = _reason(error)
        if _size(file) > furthest:
            furthest, pauses = _size(file), iter(PAUSES)
        if (pause := next(pauses, None)) is None:
            kept = f"; run this again to go on from byte {size:,}" if (size := _size(file)) else ""
            raise download.failure(reason + kept)
        log.warning(f"{download.name}: {reason}; trying again in {pause:g} s")
        time.sleep(pause)
    size = _size(file)
    os.fsync(file.fileno())
    if not download.is_intact(file.fileno()):
        file.truncate(0)
        if not inherited:
            raise download.failure(f"the {size:,} bytes that came do not pass the checksum")
        _fill(download, file, patient)  # the fault may have been in what an earlier run left


def _append_the_rest(download: Download, file: BinaryIO) -> None:
    with _request(download, _size(file)) as response:
        if response.status_code == _RANGE_PAST_THE_END:
            return
        # A server may ignore Range and start again.
        first = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        if (start := int(first[1]) if first else 0) > _size(file):
            raise _Interrupted("the server sent another part than was asked for")
        file.truncate(start)
        length = response.headers.get("Content-Length", "")
        end = start + int(length) if length.isdigit() else None
        bar = tqdm(
            None, download.name, end, initial=start, unit="B", unit_scale=True, leave=False, disable=None
        )
        with bar:
            for chunk in response.iter_content(1 << 16):
                bar.update(file.write(chunk))
                if _size(file) > download.most_bytes:
                    file.truncate(0)
                    raise download.failure(f"it is larger than {download.most_bytes:,} bytes")
    # With no length announced, a dropped connection looks like the end. Only the checksum can tell.
    if _size(file) != end and not (end is None and download.is_intact(file.fileno())):
        raise _Interrupted("the connection closed early")


def _request(download: Download, start: int) -> Any:
    import requests

    headers = _HEADERS | ({"Range": f"bytes={start}-"} if start else {})
    response = requests.get(download.url, headers=headers, stream=True, timeout=30)
    if response.ok or (start and response.status_code == _RANGE_PAST_THE_END):
        return response
    response.close()
    reason = f"the server answered {response.status_code}"
    raise _Interrupted(reason) if response.status_code in _TRY_LATER else download.failure(reason)


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, _Interrupted) else f"the connection failed: {type(error).__name__}"


def _size(file: BinaryIO) -> int:
    file.flush()
    return os.fstat(file.fileno()).st_size


def _is_whole_zip(file: BinaryIO) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            sizes = [member.file_size for member in archive.infolist()]
            return 0 < sum(sizes) < 2**31 and archive.testzip() is None
    except (EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return False
