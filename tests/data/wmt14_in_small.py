"""WMT14's files with toy text in them, and a server on the loopback address that misbehaves on request."""

import contextlib
import gzip
import hashlib
import http.server
import io
import tarfile
import threading
from collections import defaultdict

from minitransformer.data.download import Download
from minitransformer.data.wmt14_files import ARCHIVES
from tests.helpers import toy_pairs

PAIRS = toy_pairs(130)
VALID, TEST = PAIRS[100:110], PAIRS[110:]
STEMS = {
    "training-parallel-europarl-v7.tgz": "training/europarl-v7.{}-en",
    "training-parallel-commoncrawl.tgz": "commoncrawl.{}-en",
    "training-parallel-nc-v9.tgz": "training/news-commentary-v9.{}-en",
    "training-parallel-un.tgz": "un/undoc.2000.fr-en",
    "training-giga-fren.tar": "giga-fren.release2.fixed",
}
TRAIN = {"de": PAIRS[:60], "fr": PAIRS[:100]}  # 20 pairs an archive


def as_lines(lines):
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def as_sgm(lines):
    segments = (
        f'<seg id="{n}">' + (f"\n{line}\n" if n % 2 else line) + "</seg>" for n, line in enumerate(lines)
    )
    return as_lines(['<refset setid="news">', "<doc docid=a&b>", *segments, "</doc>", "</refset>"])


def members(language="de"):
    """{archive: {member: content}}"""
    archives = {}
    for number, (archive, stem) in enumerate(list(STEMS.items())[: len(TRAIN[language]) // 20]):
        english, other = zip(*PAIRS[20 * number : 20 * number + 20], strict=True)
        stem = stem.format(language)
        archives[archive] = {f"{stem}.{language}": as_lines(other), f"{stem}.en": as_lines(english)}
        if "giga" in archive:
            archives[archive] = {
                f"{name}.gz": gzip.compress(text) for name, text in archives[archive].items()
            }
    for archive, stem, pairs in [
        ("dev.tgz", "dev/newstest2013", VALID),
        ("test-full.tgz", f"test-full/newstest2014-{language}en", TEST),
    ]:
        english, other = map(as_sgm, zip(*pairs, strict=True))
        archives[archive] = {f"{stem}-src.en.sgm": english, f"{stem}-ref.{language}.sgm": other}
    return archives


def tarred(name, files):
    written = io.BytesIO()
    with tarfile.open(fileobj=written, mode="w") as archive:
        for path, content in {"../../commoncrawl.cs-en.en": b"Another pair.\n", **files}.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(written.getvalue()) if name.endswith(".tgz") else written.getvalue()


def as_archives(archives):
    return {name: tarred(name, files) for name, files in archives.items()}


def as_extracted(archives):
    return {name: content for files in archives.values() for name, content in files.items()}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path[1:]
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        server.requests.append((name, start))
        fault = server.faults[name].pop(0) if server.faults[name] else None
        body = server.files.get(name)
        if body is None or isinstance(fault, int) or start >= len(body) > 0:
            return self.send_error(404 if body is None else fault or 416)
        start = start if server.honours_range else 0
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        if server.gives_length:
            self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body[start : start + len(body) // 4 if fault == "drop" else None])

    def log_message(self, *_):
        pass


class Server(http.server.HTTPServer):
    honours_range = gives_length = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests = {}, []
        self.faults = defaultdict(list)  # for each request in turn: None, "drop" or a status

    def offer(self, name, body):
        self.files[name] = body
        checksum = f"sha256:{hashlib.sha256(body).hexdigest()}"
        return Download(f"http://127.0.0.1:{self.server_port}/{name}", checksum, len(body))

    def offer_wmt14(self, monkeypatch, language):
        bodies = as_archives(members(language))
        for part, published in list(ARCHIVES.items()):
            monkeypatch.setitem(ARCHIVES, part, self.offer(published.name, bodies.get(published.name, b"")))


@contextlib.contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
