"""Language models and fine-tuned runs in format 2, with the text and losses that their release gave."""

import json
import pickle
import shutil

import numpy as np
import pytest

import minitransformer
from minitransformer.data import Corpus
from minitransformer.decoding import generate
from tests.helpers import ROOT, extras, read_log

each_run = pytest.mark.parametrize("name", ["language-model", *extras("tuned-gpt2", "tuned-t5")])


@pytest.fixture
def stored(name, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / f"{name}-2", tmp_path / "copy")
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    return Corpus(folder / "data"), folder / "run", expected


@each_run
def test_it_writes_the_same_text(stored):
    corpus, run, expected = stored
    loaded = minitransformer.load(run)
    # With a top-k over 16, the order of the candidates, and so what a seed draws, depends on the processor.
    for way, options in {"greedy": {"temperature": 0}, "seed 1": {"seed": 1, "top_k": 10}}.items():
        for prompt, text in expected[way].items():
            found = "".join(generate(loaded, prompt, 20, **options))
            assert found.replace("⁇", "") == text  # the release showed nothing for an unknown token
    if "translations" in expected:
        assert loaded.translate(corpus.text("test")[0]) == expected["translations"]


@each_run
def test_it_resumes(stored):
    corpus, run, expected = stored
    minitransformer.train(corpus, run, {"log_every": 1}, resume=True, steps=403, threads=1, progress=False)
    losses = [line["loss"] for line in read_log(run) if "loss" in line]
    assert losses[-3:] == pytest.approx(expected["next_losses"], rel=1e-4)
    loaded = minitransformer.load(run)
    assert loaded.vocabulary.sha256 == corpus.vocabulary.sha256 and loaded.model.trained_on.steps == 403


@pytest.mark.extras
@pytest.mark.parametrize("name", ["tuned-gpt2", "tuned-t5"])
def test_a_published_model_starts_on_its_data_from_the_right_rows(stored, name, tiny, tmp_path):
    corpus, origin, text = stored[0], tiny[name.removeprefix("tuned-")], "The dog sleeps."
    settings = {"lr_scale": 1e-30, "steps": 1, "valid_every": 0}
    minitransformer.train(corpus, tmp_path / "new", settings, init_from=origin, threads=1, progress=False)
    new, published = minitransformer.load(tmp_path / "new"), minitransformer.load(origin)
    order = pickle.loads(pickle.dumps(corpus.vocabulary)).order
    assert order[new.vocabulary.encode(text)].tolist() == published.vocabulary.encode(text)
    assert order[new.model.config.symbols.start] == published.model.config.symbols.start
    np.testing.assert_array_equal(new.model.embedding.data, published.model.embedding.data[order])
