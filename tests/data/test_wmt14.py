import gzip
import shutil
import subprocess
import sys
import unicodedata
from types import SimpleNamespace

import numpy as np
import pytest

from minitransformer import UserError
from minitransformer.data import cleaning, prepare, prepare_named, wmt14
from minitransformer.system.writing import new_folder
from tests.data.wmt14_in_small import (
    PAIRS,
    TEST,
    TRAIN,
    VALID,
    as_archives,
    as_extracted,
    as_lines,
    as_sgm,
    members,
    write_files,
)
from tests.helpers import ROOT, contents, extras

CRAWL = "commoncrawl.de-en"
TEST_FILES = "newstest2014-deen-src.en.sgm", "newstest2014-deen-ref.de.sgm"


def prepared(place, files, pair="en-de"):
    folder = write_files(place / "given [ä] b", files)
    return prepare_named("wmt14", place / "data", pair=pair, folder=folder, vocabulary=420)


def training_pairs(corpus):
    split = corpus.split("train")
    sides = (
        [
            corpus.vocabulary.decode(side.tokens[side.offsets[n] : side.offsets[n + 1]])
            for n in range(len(side))
        ]
        for side in (split.source, split.target)
    )
    return list(zip(*sides, strict=True))


def with_crawl(pairs):
    english, german = map(as_lines, zip(*pairs, strict=True))
    return as_extracted(members()) | {f"{CRAWL}.en": english, f"{CRAWL}.de": german}


def as_parquet(language="de"):
    import pyarrow
    import pyarrow.parquet

    train, files = TRAIN[language], {}
    shards = {"train-00000-of-00002": train[:25], "train-00001-of-00002": train[25:]}
    for name, pairs in (shards | {"validation-00000-of-00001": VALID, "test-00000-of-00001": TEST}).items():
        written = pyarrow.BufferOutputStream()
        rows = [{language: other, "en": english} for english, other in pairs]
        pyarrow.parquet.write_table(pyarrow.table({"translation": rows}), written)
        files[f"{language}-en/{name}.parquet"] = written.getvalue().to_pybytes()
    return files


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return contents(prepared(tmp_path_factory.mktemp("wmt14"), as_archives(members())).folder)


@pytest.mark.parametrize("pair", ["en-de", "de-en", "en-fr", "fr-en"])
def test_every_direction_by_download(server, monkeypatch, tmp_path, pair):
    language, order = pair.replace("en", "").strip("-"), 1 if pair.startswith("en") else -1
    server.offer_wmt14(monkeypatch, language)
    monkeypatch.setattr(wmt14, "BYTES_A_PAIR", 0)
    monkeypatch.setattr(wmt14.Wmt14, "block_pairs", 7)
    corpus = prepare_named("wmt14", tmp_path / "data", pair=pair, vocabulary=420)
    assert corpus.index["pair"] == pair
    assert training_pairs(corpus) == [both[::order] for both in TRAIN[language]]
    for split, pairs in {"valid": VALID, "test": TEST}.items():
        assert list(zip(*corpus.text(split), strict=True)) == [both[::order] for both in pairs]
    assert set(contents(tmp_path / "cache" / "wmt14")) == set(members(language))

    server.requests.clear()
    again = prepare_named("wmt14", tmp_path / "again", pair=pair, vocabulary=corpus.vocabulary)
    assert contents(again.folder) == contents(corpus.folder) and not server.requests


@pytest.mark.parametrize(
    "files",
    [
        lambda: as_extracted(members()),
        lambda: as_extracted(members("fr")) | as_extracted(members()),
        lambda: {f"a/b/{name}.gz": gzip.compress(text) for name, text in as_extracted(members()).items()},
        lambda: {name[:-3] + "tar": gzip.decompress(body) for name, body in as_archives(members()).items()},
        *extras(lambda: as_parquet("fr") | as_parquet()),
        *extras(lambda: {name.partition("/")[2]: body for name, body in as_parquet().items()}),
        lambda: as_archives(members()) | {f"{CRAWL}.en": b"An extraction that was cut short"},
    ],
    ids=["extracted", "both pairs", "gzipped", "unzipped by a browser", "parquet", "flat parquet", "both"],
)
def test_every_layout_gives_the_same_corpus(tmp_path, expected, files):
    assert contents(prepared(tmp_path, files()).folder) == expected


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: unicodedata.normalize("NFD", text).rstrip("\n").encode(),
    ],
    ids=["BOM and CRLF", "UTF-16", "decomposed"],
)
def test_however_the_files_were_saved(tmp_path, expected, save):
    files = {name: save(text.decode()) for name, text in as_extracted(members()).items()}
    assert contents(prepared(tmp_path, files).folder) == expected


def test_each_rule_drops_and_counts_and_nothing_is_misaligned(tmp_path, caplog):
    english, german = PAIRS[20]
    dirty = {
        cleaning.EMPTY: [("", german), (english, " \r")],
        cleaning.NOT_TEXT: [(english, "Gr\udcfcn")],
        cleaning.COPY: [("ACDSee 9", "ACDSee  9")] * 3,
        cleaning.ENGLISH: [(english, "This is the end of it")],
        cleaning.TOO_LONG: [(f"{english} " * 900, f"{german} " * 900)],
        cleaning.UNEVEN: [(english, f"{german} " * 5), (f"{english} " * 5, german)],
    }
    broken = english.replace(" ", "\r"), german.replace(" ", "\u2028", 1).replace(" ", "\x85", 1)
    crawl = [*(pair for pairs in dirty.values() for pair in pairs), broken, *PAIRS[21:40], *TEST[:3]]
    corpus = prepared(tmp_path, with_crawl(crawl))
    assert corpus.index["dropped"] == {"train": {rule: len(pairs) for rule, pairs in dirty.items()}}
    assert training_pairs(corpus) == PAIRS[:40] + TEST[:3] + PAIRS[40:60]
    assert "3 of the 20 test sentences also occur in training" in caplog.text
    assert "Common Crawl has 33 pairs here, and 2,399,123 as published" in caplog.text


def test_the_edges_of_the_rules():
    lengths = np.array([(10, 20), (21, 10), (256, 256), (256, 257)])
    kept, dropped = cleaning.check_lengths(lengths, wmt14.Wmt14.length_rules)
    assert kept.tolist() == [True, False, True, False]
    assert dropped == {cleaning.UNEVEN: 1, cleaning.TOO_LONG: 1}
    assert cleaning.fault_in_text("A title", 'Er liest "War and the End of Peace" nicht', "de") is None


def test_the_test_set_is_never_filtered(tmp_path):
    pairs = [("Same", "Same"), ("", "Leer"), ("word " * 300 + "end", "Kurz"), ("A & B &amp; <C>", "„D“")]
    files = {f"test-full/{name}": as_sgm(side) for name, *side in zip(TEST_FILES, *pairs, strict=True)}
    corpus = prepared(tmp_path, as_extracted(members()) | files)
    assert list(zip(*corpus.text("test"), strict=True)) == pairs


def test_the_filtered_test_set_is_passed_over_or_refused(tmp_path):
    filtered = {f"test/{name}": as_sgm(["Short"] * 2737) for name in TEST_FILES}
    full = {f"test-full/{name}": as_sgm(["Full"] * 3003) for name in TEST_FILES}
    assert prepared(tmp_path / "both", as_extracted(members()) | filtered | full).pairs["test"] == 3003
    rest = {name: text for name, text in as_extracted(members()).items() if name not in full}
    with pytest.raises(UserError, match=r"filtered test set of 2,737 lines.*3,003.*test-full.tgz"):
        prepared(tmp_path / "one", rest | filtered)


def test_the_sample_is_even_and_stray_characters_get_no_token(tmp_path, monkeypatch):
    samples = []
    sample = wmt14.Wmt14.sample
    monkeypatch.setattr(wmt14.Wmt14, "sample", lambda self: samples.append(sample(self)) or samples[0])
    monkeypatch.setattr(prepare, "SAMPLE_PAIRS", 30)
    monkeypatch.setattr(wmt14, "MOST_LETTERS", 4)
    strays = [(f"{one} {chr(0x4E00 + n)}", two) for n, (one, two) in enumerate(PAIRS[20:40])]
    corpus = prepared(tmp_path, with_crawl(strays))
    assert min(len(set(samples[0]) & set(part)) for part in (PAIRS[:20], PAIRS[40:60])) >= 5
    assert len(set(samples[0]) & set(strays)) <= 2 and len(samples[0]) < 30
    assert set(training_pairs(corpus)) & set(strays)


def without(files, word):
    return {name: body for name, body in files.items() if word not in name}


@pytest.mark.extras
def test_missing_parts_and_other_archives_get_a_warning(tmp_path, caplog):
    assert prepared(tmp_path / "a", without(as_archives(members()), "nc-v9")).pairs["train"] == 40
    assert "lacks News Commentary v9" in caplog.text and "dev.tgz is not the published file" in caplog.text
    assert prepared(tmp_path / "b", without(as_parquet(), "00001-of")).pairs["train"] == 25
    assert "1 of the 2 training files" in caplog.text


def cut_short(files, name):
    return files | {name: files[name][: len(files[name]) // 2]}


@pytest.mark.parametrize(
    ("files", "pair", "message"),
    [
        (lambda: {"x": b""}, "de-fr", "has en-de, de-en, en-fr and fr-en"),
        (dict, "en-de", "is not a folder"),
        (lambda: without(as_archives(members()), "train"), "en-de", "no training text for en-de"),
        (lambda: without(as_archives(members()), "dev"), "en-de", "no newstest2013 in .*dev.tgz"),
        *extras((lambda: as_parquet("fr"), "en-de", "no newstest2013")),
        (lambda: without(as_extracted(members()), f"{CRAWL}.de"), "en-de", f"no {CRAWL}.de beside"),
        (lambda: as_archives(members("fr")), "en-de", "no newstest2013-ref.de.sgm in .*dev.tgz"),
        (lambda: as_extracted(members()) | {f"{CRAWL}.de": b"a\nb\n"}, "en-de", "has 20 lines, but .* has 2"),
        (lambda: with_crawl([("Green", "Gr\udcfcn")] * 2), "en-de", f"{CRAWL}.de: line 1 .* not UTF-8"),
        (lambda: with_crawl([("a", "b"), ("a", "b" * 1_000_001)]), "en-de", "line 2 is over the limit"),
        (lambda: as_extracted(members()) | {f"test-full/{TEST_FILES[0]}": b"<html>"}, "en-de", "no <seg>"),
        (lambda: as_archives(members()) | {"dev.tgz": b"<html>"}, "en-de", "dev.tgz is damaged"),
        (lambda: cut_short(as_archives(members()), "training-parallel-nc-v9.tgz"), "en-de", "damaged"),
        pytest.param(
            lambda: cut_short(as_parquet(), "de-en/train-00001-of-00002.parquet"), "en-de", "is damaged",
            marks=pytest.mark.extras,
        ),
    ],
)  # fmt: skip
def test_bad_input_is_explained_before_the_slow_work(tmp_path, monkeypatch, files, pair, message):
    monkeypatch.delattr(prepare.Preparation, "learn")
    with pytest.raises(UserError, match=message) as refusal:
        prepared(tmp_path, files(), pair)
    assert "\n" not in str(refusal.value) and not list(tmp_path.glob("*data*"))


@pytest.mark.extras
def test_parquet_without_pyarrow(tmp_path, monkeypatch):
    files = as_parquet()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UserError, match="needs pyarrow: pip install"):
        prepared(tmp_path, files)


def test_room_and_the_output_folder_are_checked_before_any_request(server, monkeypatch, tmp_path):
    def needed(language):
        return wmt14.disk_needed(language, tmp_path / "data", download=True)

    cache = tmp_path / "cache" / "wmt14"
    assert 1.65e9 < needed("de")[cache] < 1.8e9 and 6.6e9 < needed("fr")[cache] < 6.8e9
    server.offer_wmt14(monkeypatch, "de")
    free = sum(needed("de").values()) - 1
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    with pytest.raises(UserError, match=r"0.90 GB must be written.*MINITRANSFORMER_CACHE"):
        prepare_named("wmt14", tmp_path / "data")
    with pytest.raises(UserError, match="already exists"):
        prepare_named("wmt14", write_files(tmp_path / "data", {"mine": b"!"}))
    assert not server.requests
    assert prepared(tmp_path / "a sample needs less", as_archives(members())).pairs["train"] == 60


KILLED_WHILE_WRITING = """
import os, sys
from minitransformer.data import prepare, prepare_named
prepare.write_index = lambda *_: os._exit(9)
prepare_named("wmt14", sys.argv[1], folder=sys.argv[2], vocabulary=420)
"""


def test_a_killed_preparation_leaves_no_corpus_and_the_next_clears_up(tmp_path, expected):
    given, out = write_files(tmp_path / "given", as_archives(members())), tmp_path / "out" / "data"
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, out, given], cwd=ROOT).returncode == 9
    assert not out.exists() and list(out.parent.glob("*/*/train.source.tokens"))
    prepare_named("wmt14", out, folder=given, vocabulary=420)
    assert list(out.parent.iterdir()) == [out] and contents(out) == expected


def test_a_preparation_in_progress_is_left_alone(tmp_path):
    with new_folder(tmp_path / "data") as folder:
        with pytest.raises(UserError, match="another process"):
            prepared(tmp_path, as_archives(members()))
        assert folder.exists()


def test_the_real_samples(real_data, tmp_path, cli):
    result = cli("prepare", "wmt14", "--from", real_data / "wmt14", "--out", tmp_path / "data")
    assert result.status == 0 and "lacks News Commentary" in result.err
    for line in ("vocab_size: 37000", "train: 19777", "valid: 3000", "test: 3003"):
        assert line in result.out
    result = cli(
        "prepare", "wmt14", "--pair", "en-fr", "--from", real_data / "wmt14", "--out", tmp_path / "fr"
    )
    assert result.status == 1 and "no training text for en-fr" in result.err


@pytest.mark.long
def test_the_benchmark_at_a_small_size(real_data, tmp_path):
    command = ["-m", "benchmarks.prepare_wmt14", real_data / "wmt14", tmp_path, "--shares", "0.002"]
    printed = subprocess.check_output([sys.executable, *command], cwd=ROOT, text=True)
    assert "9,041 pairs in 3 MB" in printed and "'over 256 tokens': 1," in printed
