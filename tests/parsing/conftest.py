import pytest

import minitransformer
from minitransformer.parsing import prepare_trees
from tests.helpers import SMALL, write_lines
from tests.parsing.samples import grammar_trees


@pytest.fixture(scope="session")
def tree_files(tmp_path_factory):
    folder, trees = tmp_path_factory.mktemp("trees"), grammar_trees(240)
    splits = {"train": trees[:200], "valid": trees[200:220], "test": trees[220:]}
    return {name: write_lines(folder / f"{name}.mrg", lines) for name, lines in splits.items()}


@pytest.fixture(scope="session")
def treebank(tmp_path_factory, tree_files):
    return prepare_trees(tmp_path_factory.mktemp("treebank") / "data", **tree_files)


@pytest.fixture(scope="session")
def parser_run(tmp_path_factory, treebank):
    """A run that has learned the grammar. Do not change it."""
    run = tmp_path_factory.mktemp("parser") / "run"
    changes = {"d_model": 32, "dropout": 0, "positions": "learned", "max_positions": 30, "batch_tokens": 128}
    changes |= {"warmup": 30, "save_every": 10}
    minitransformer.train(treebank, run, SMALL | changes, steps=200, threads=1, progress=False)
    return run
