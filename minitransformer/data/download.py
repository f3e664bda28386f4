"""Downloads, checked and cached."""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from minitransformer import __version__
from minitransformer.system import writing
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

Check = Callable[[Path], bool]  # is this the file that we wanted?

MAX_DOWNLOAD_BYTES = 500_000_000
HEADERS = {"User-Agent": f"minitransformer/{__version__}", "Accept-Encoding": "identity"}


def cache_folder() -> Path:
    if chosen := os.environ.get("MINITRANSFORMER_CACHE"):
        return Path(chosen)
    usual = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(usual) / "minitransformer"


def has_sha256(expected: str) -> Check:
    return has_checksum(f"sha256:{expected}")


def has_checksum(checksum: str) -> Check:
    """`checksum` is the algorithm and the digest, as in "md5:88ba..."."""
    algorithm, _, expected = checksum.partition(":")

    def check(path: Path) -> bool:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
        return digest.hexdigest() == expected

    return check


def cannot_download(url: str, reason: object) -> UserError:
    return UserError(
        f"cannot download {url} ({reason}): fetch it by hand, and pass its folder with --from DIR"
    )


def fetch(url: str, corpus: str, check: Check) -> Path:
    """The cached copy of `url`. A file enters the cache only when it is whole and passes `check`."""
    import requests

    path = cache_folder() / corpus / url.rpartition("/")[2]
    if path.is_file() and check(path):
        return path

    def failure(reason: object) -> UserError:
        return cannot_download(url, reason)

    log.info(f"downloading {url}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing.replacing(path) as partial:
        try:
            with requests.get(url, headers=HEADERS, stream=True, timeout=30) as response:
                if not response.ok:
                    raise failure(f"the server answered {response.status_code}")
                length = response.headers.get("Content-Length", "")
                total = int(length) if length.isdigit() else None
                bar = tqdm(desc=path.name, total=total, unit="B", unit_scale=True, leave=False, disable=None)
                with writing.create(partial) as file, bar:
                    for chunk in response.iter_content(1 << 16):
                        bar.update(file.write(chunk))
                        if file.tell() > MAX_DOWNLOAD_BYTES:
                            raise failure(f"it is larger than {MAX_DOWNLOAD_BYTES:,} bytes")
        except requests.RequestException as error:
            raise failure(f"the connection failed: {type(error).__name__}") from None
        if not check(partial):
            raise failure(f"the {partial.stat().st_size:,} bytes that came do not pass the checksum")
    return path
