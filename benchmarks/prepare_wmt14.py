"""Time and peak memory of `prepare wmt14`, downloading included, on archives of the real layout and size.

They are built once from samples, and served on the loopback address. Each size is prepared in a new process,
with an empty cache. That process starts no others, so its memory is all there is.
"""

import argparse
import contextlib
import functools
import hashlib
import http.server
import logging
import multiprocessing
import os
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.speed import peak_megabytes
from benchmarks.wmt14_archives import build
from minitransformer.data import prepare_named
from minitransformer.data.download import Download
from minitransformer.data.wmt14_files import ARCHIVES
from minitransformer.system.machine import core_count

SPAWN = multiprocessing.get_context("spawn")


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass

    def copyfile(self, source, destination) -> None:
        with contextlib.suppress(ConnectionError):  # `prepare` first asks only whether each file is there
            super().copyfile(source, destination)


def as_served(folder: Path, port: int) -> dict[str, Download]:
    downloads = {}
    for name, published in ARCHIVES.items():
        if (path := folder / published.name).exists():
            algorithm = published.checksum.partition(":")[0]
            with path.open("rb") as file:
                checksum = f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}"
            downloads[name] = Download(f"http://127.0.0.1:{port}/{path.name}", checksum, path.stat().st_size)
    return downloads


def prepare(downloads: dict[str, Download], scratch: Path) -> tuple[dict, float, float]:
    """In the child: the corpus's index, CPU seconds, and peak megabytes."""
    logging.basicConfig(level=logging.INFO, format="%(relativeCreated)7.0f ms  %(message)s")
    os.environ.update(MINITRANSFORMER_CACHE=str(scratch / "cache"), no_proxy="127.0.0.1")
    ARCHIVES.clear()
    ARCHIVES.update(downloads)
    corpus = prepare_named("wmt14", scratch / "data")
    return corpus.index, time.process_time(), peak_megabytes()


def measure(folder: Path) -> str:
    handler = functools.partial(QuietHandler, directory=folder)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
        ProcessPoolExecutor(1, SPAWN) as child,
    ):
        downloads = as_served(folder, server.server_port)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        start = time.perf_counter()
        index, cpu_seconds, megabytes = child.submit(prepare, downloads, Path(scratch)).result()
        seconds = time.perf_counter() - start
        server.shutdown()
        written = sum(path.stat().st_size for path in Path(scratch, "data").iterdir())
    kept, dropped = index["pairs"]["train"], index["dropped"]["train"]
    read, downloaded = kept + sum(dropped.values()), sum(file.most_bytes for file in downloads.values())
    return (
        f"{read:,} pairs in {downloaded / 1e6:,.0f} MB of archives: {seconds:.0f} s "
        f"({cpu_seconds:.0f} s of CPU), peak memory {megabytes:,.0f} MB\n"
        f"  kept {kept:,} in {written / 1e6:,.0f} MB; dropped {dropped}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="a folder that `prepare wmt14 --from` takes for en-de")
    parser.add_argument("archives", type=Path, help="the folder in which the built archives are kept")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 1], help="of the full size")
    parser.add_argument("--build-only", action="store_true")
    args = parser.parse_args()
    # In a child too, or our own peak memory would count as that of the processes we start. It need not
    # warn that the samples are only samples.
    with ProcessPoolExecutor(1, SPAWN, logging.disable, (logging.WARNING,)) as builder:
        for share in args.shares:
            builder.submit(build, args.samples, args.archives / f"{share:g}", share).result()
    if not args.build_only:
        print(f"{core_count()} cores")
        for share in args.shares:
            print(measure(args.archives / f"{share:g}"), flush=True)


if __name__ == "__main__":
    main()
