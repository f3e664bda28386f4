"""Downloads of gigabytes, which go on from where they stopped: within a run, and in the next one."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from tqdm import tqdm

from minitransformer.data.download import HEADERS, cannot_download, has_checksum
from minitransformer.system import writing
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

PAUSES: Sequence[float] = (1, 2, 4, 8, 15, 30, 60)  # seconds, after each try in a row that gets no further
TIMEOUT_SECONDS = 30
_TRY_LATER = (408, 429, 500, 502, 503, 504)
_RANGE_PAST_THE_END = 416


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # as `has_checksum` takes it
    most_bytes: int  # the size, or a bound where no size is published

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def partial(self, folder: Path) -> Path:
        return folder / f"{self.name}{writing.PARTIAL}"

    def bytes_to_come(self, folder: Path) -> int:
        if (folder / self.name).is_file():
            return 0
        partial = self.partial(folder)
        return max(0, self.most_bytes - (partial.stat().st_size if partial.is_file() else 0))


class _Interrupted(Exception):
    """A failure that another try may get past."""


def fetch_all(downloads: Sequence[Download], folder: Path) -> None:
    """Bring each file into `folder`. It gets its name only when it is whole and passes its checksum."""
    folder.mkdir(parents=True, exist_ok=True)
    missing = [download for download in downloads if not _is_there(download, folder)]
    for download in missing:
        _require_offered(download)
    for download in sorted(missing, key=lambda download: download.most_bytes):
        _fetch(download, folder)


def _is_there(download: Download, folder: Path) -> bool:
    path = folder / download.name
    if not path.is_file():
        return False
    log.info(f"checking {path}")
    if has_checksum(download.checksum)(path):
        return True
    log.warning(f"{path} does not pass its checksum, so it is downloaded again")
    path.unlink()
    return False


def _require_offered(download: Download) -> None:
    """Learn of a missing file now, and not after an hour spent on the others."""
    import requests

    try:
        _request(download, 0).close()
    except (requests.RequestException, _Interrupted):
        return  # the download itself will try again, and report it


def _request(download: Download, start: int) -> Any:
    import requests

    headers = HEADERS | ({"Range": f"bytes={start}-"} if start else {})
    response = requests.get(download.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
    if response.ok or (start and response.status_code == _RANGE_PAST_THE_END):
        return response
    response.close()
    reason = f"the server answered {response.status_code}"
    if response.status_code in _TRY_LATER:
        raise _Interrupted(reason)
    raise cannot_download(download.url, reason)


def _fetch(download: Download, folder: Path) -> None:
    partial = download.partial(folder)
    with writing.create(partial, "a") as file:
        if writing.claim(file) is False:
            raise UserError(f"another process is downloading {partial}: wait for it, or stop it")
        try:
            _fill_and_check(download, file, partial)
        except BaseException:
            if _size(file) == 0:
                file.close()
                partial.unlink()
            raise
    partial.replace(folder / download.name)


def _fill_and_check(download: Download, file: BinaryIO, partial: Path) -> None:
    for _ in range(2):
        start = _size(file)
        log.info(f"downloading {download.url}" + (f", from byte {start:,}" if start else ""))
        _fill(download, file)
        size = _size(file)
        os.fsync(file.fileno())
        if has_checksum(download.checksum)(partial):
            return
        file.truncate(0)
        if start == 0:  # otherwise the fault may be in what an earlier run left, so start afresh
            break
    raise cannot_download(download.url, f"the {size:,} bytes that came do not pass the checksum")


def _fill(download: Download, file: BinaryIO) -> None:
    import requests

    furthest, pauses = _size(file), iter(PAUSES)
    while True:
        try:
            return _append_the_rest(download, file)
        except requests.RequestException as error:
            reason = f"the connection failed: {type(error).__name__}"
        except _Interrupted as error:
            reason = str(error)
        if _size(file) > furthest:
            furthest, pauses = _size(file), iter(PAUSES)
        if (pause := next(pauses, None)) is None:
            kept = f"; run this again to go on from byte {furthest:,}" if furthest else ""
            raise cannot_download(download.url, reason + kept)
        log.warning(f"{download.name}: {reason}; trying again in {pause:g} s")
        time.sleep(pause)


def _append_the_rest(download: Download, file: BinaryIO) -> None:
    have = _size(file)
    with _request(download, have) as response:
        if response.status_code == _RANGE_PAST_THE_END:
            return
        # A server may ignore Range and start again. What we already have is then passed over.
        position = 0
        if response.status_code == 206:
            first = response.headers.get("Content-Range", "").removeprefix("bytes ").partition("-")[0]
            if not first.isdigit() or (position := int(first)) > have:
                raise _Interrupted("the server sent another part than was asked for")
        length = response.headers.get("Content-Length", "")
        end = position + int(length) if length.isdigit() else None
        bar = tqdm(
            desc=download.name, initial=position, total=end, unit="B", unit_scale=True, leave=False,
            disable=None,
        )  # fmt: skip
        with bar:
            for chunk in response.iter_content(1 << 16):
                file.write(chunk[max(0, have - position) :])
                position += len(chunk)
                bar.update(len(chunk))
                if position > download.most_bytes:
                    file.truncate(0)
                    raise cannot_download(download.url, f"it is larger than {download.most_bytes:,} bytes")
    # With no length announced, a dropped connection looks like the end. Only the checksum can tell.
    if position != end and not (end is None and has_checksum(download.checksum)(_flushed(file))):
        raise _Interrupted("the connection closed early")


def _flushed(file: BinaryIO) -> Path:
    file.flush()
    return Path(file.name)


def _size(file: BinaryIO) -> int:
    return _flushed(file).stat().st_size
