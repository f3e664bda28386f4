import gzip
import hashlib
import http.server
import threading

import pytest

from minitransformer import UserError
from minitransformer.data import download, named, prepare_named, toy
from tests.data.test_text import zipped
from tests.helpers import contents, toy_pairs

PAIRS = toy_pairs(100)
TABLE = "".join(f"{source}\t{target}\tCC-BY 2.0\n" for source, target in PAIRS)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Small stand-ins for both corpora, on the loopback address: {name: (status, body, claimed length)}."""
    bodies = {"deu-eng.zip": zipped(TABLE, "deu.txt", "_about.txt")}
    for number, stem in enumerate(named.MULTI30K_SPLITS.values()):
        for side, language in enumerate(["en", "de"]):
            name = f"{stem}.{language}.gz"
            bodies[name] = gzip.compress("\n".join(pair[side] for pair in PAIRS[number::3]).encode())
            monkeypatch.setitem(named.MULTI30K_SHA256, name, hashlib.sha256(bodies[name]).hexdigest())
    files = {name: (200, body, len(body)) for name, body in bodies.items()}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = files.get(self.path[1:], (404, b"", 0))
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        for constant in ("MULTI30K_URL", "TATOEBA_URL"):
            monkeypatch.setattr(named, constant, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MINITRANSFORMER_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(download, "PAUSES", (0,))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield files
        server.shutdown()


@pytest.mark.parametrize(("name", "pairs"), [("multi30k", [34, 33, 33]), ("tatoeba", [90, 5, 5])])
def test_a_download_is_cached_and_a_spoilt_copy_is_fetched_again(served, tmp_path, name, pairs):
    first = prepare_named(name, tmp_path / "first")
    assert [first.pairs[split] for split in ("train", "valid", "test")] == pairs
    next((tmp_path / "cache" / name).iterdir()).write_bytes(b"spoilt")
    prepare_named(name, tmp_path / "mended")
    served.clear()
    prepare_named(name, tmp_path / "offline")
    assert contents(first.folder) == contents(tmp_path / "mended") == contents(tmp_path / "offline")


@pytest.mark.parametrize(("name", "file"), [("multi30k", "train.en.gz"), ("tatoeba", "deu-eng.zip")])
@pytest.mark.parametrize("fault", ["404", "empty", "cut off", "half", "a web page"])
def test_a_bad_download_caches_nothing(served, tmp_path, name, file, fault):
    _, body, length = served[file]
    served[file] = {
        "404": (404, body, length),
        "empty": (200, b"", 0),
        "cut off": (200, body[: length // 2], length),
        "half": (200, body[: length // 2], length // 2),
        "a web page": (200, b"<html>", 6),
    }[fault]
    with pytest.raises(UserError, match=f"{file}.*by hand.*--from"):
        prepare_named(name, tmp_path / "data")
    assert contents(tmp_path) == {}


def test_an_archive_writes_nothing_outside_the_target(tmp_path):
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    (folder / "deu-eng.zip").write_bytes(zipped(TABLE, "../x"))
    corpus = prepare_named("tatoeba", folder / "data", pair="de-en", folder=folder)
    assert set(corpus.text("test")[1]) < {source for source, _ in PAIRS}
    assert not list(tmp_path.rglob("x"))


@pytest.mark.parametrize(
    ("name", "pair", "message"),
    [
        ("multi30k", "en-zh", "has en, de and fr"),
        ("multi30k", "en-de", "no train.en.gz or train.en in"),
        ("tatoeba", "de-fr", "pairs English"),
        ("tatoeba", "english", "two different languages"),
    ],
)
def test_a_wrong_request_is_explained(tmp_path, name, pair, message):
    with pytest.raises(UserError, match=message):
        prepare_named(name, tmp_path / "data", pair=pair, folder=tmp_path)


def test_the_toy_grammar():
    splits = toy.splits()
    sources = [source for pairs in splits.values() for source, _ in pairs]
    assert len(set(sources)) == len(sources) == 20_400
    known = dict(splits["train"] + splits["valid"] + splits["test"])
    assert known["The dog helps the cat."] == "Der Hund hilft der Katze."
    assert known["Today an old man sleeps."] == "Heute schläft ein alter Mann."
    finite_verbs = ("hat.", *(f"{verb.present[1]}." for verb in toy.VERBS))
    assert all(target.endswith(finite_verbs) for target in known.values() if ", weil" in target)


def test_real_multi30k(real_data, tmp_path, caplog):
    corpus = prepare_named("multi30k", tmp_path / "data", folder=real_data / "multi30k")
    assert corpus.pairs == {"train": 29_000, "valid": 1014, "test": 1000}
    assert len(corpus.vocabulary) == 8000 and corpus.seen_in_training("valid") == 1 and not caplog.text


@pytest.mark.parametrize(
    ("pair", "lines"), [("en-hi", 2979), pytest.param("en-de", 169_197, marks=pytest.mark.long)]
)
def test_real_tatoeba(real_data, tmp_path, pair, lines):
    corpus = prepare_named("tatoeba", tmp_path / "data", pair=pair, folder=real_data / "tatoeba")
    assert sum(corpus.pairs.values()) == lines
    sources, references = corpus.text("test")
    assert not any("CC-BY" in line for line in references)
    train = corpus.split("train").source
    seen = {
        corpus.vocabulary.decode(train.tokens[train.offsets[n] : train.offsets[n + 1]])
        for n in range(len(train))
    }
    assert not seen & set(sources)
