"""The benchmarks run, and report every side. Their times are not judged here."""

import subprocess
import sys

import pytest

from benchmarks import large_corpus
from benchmarks.made_up import made_up_corpus
from minitransformer.data import Corpus
from tests.helpers import ROOT, SMALL, set_flags


def benchmark(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("flags", [[], pytest.param(["--compile"], marks=pytest.mark.long)])
@pytest.mark.extras
def test_training(corpus, flags):
    report = benchmark("speed", corpus.folder, "--rounds", 1, "--steps", 1, *set_flags(SMALL), *flags)
    assert report.count("times as fast") == 1 + len(flags)


@pytest.mark.extras
def test_decoding(corpus, trained):
    assert benchmark("decoding", trained, corpus.folder, "--rounds", 1).count("times as fast") == 2


@pytest.mark.extras
def test_the_trained_peer_is_scored_as_ours_is(cli, corpus, tmp_path):
    assert "steps" in benchmark("train_peer", corpus.folder, "--out", tmp_path / "peer", "--minutes", 0.01)
    assert "BLEU" in cli("evaluate", tmp_path / "peer", corpus.folder, "--split", "valid", "--beam", 1).out


def test_enlarging(corpus, tmp_path):
    benchmark("enlarge", corpus.folder, "--copies", 2, "--join", 3, "--out", tmp_path / "large")
    small, large = corpus.split("train"), Corpus(tmp_path / "large").split("train")
    assert len(large) == 2 * len(small)
    assert large.target.lengths()[0] - 1 == sum(small.target.lengths()[:3] - 1)


def test_the_batches_of_a_large_corpus(tmp_path, capsys):
    large_corpus.time_batches(made_up_corpus(tmp_path / "data", 5000), ranks=2)
    assert "one of 2 shards" in capsys.readouterr().out


@pytest.mark.long
def test_every_interface(corpus, trained, tmp_path):
    from tests.pretrained.published import publish

    models = "--translator", trained, "--writer", publish("gpt2", tmp_path)
    rows = benchmark("interfaces", corpus.folder, *models, "--large", 100, "--rounds", 1).splitlines()[2:]
    assert len(rows) == 21 and all(float(row.split("|")[2]) > 0 for row in rows)


@pytest.mark.long
def test_the_descendants(tmp_path, cli):
    from tests.pretrained.published import publish_descendant
    from tests.training.test_chat import write_talks

    model, talks = publish_descendant("llama", tmp_path), write_talks(tmp_path / "talks.jsonl")
    cli("prepare", "chat", "--train", talks, "--vocab-from", model, "--out", tmp_path / "data")
    printed = benchmark(
        "descendants", model, tmp_path / "data", "--lora-rank", 2, "--rounds", 1, "--steps", 1
    )
    assert printed.count("s an update") == 2 and "times as fast" in printed
