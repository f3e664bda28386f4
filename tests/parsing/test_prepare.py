import functools
import hashlib
import json
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from minitransformer import Config
from minitransformer.cli.settings import read_settings
from minitransformer.data import Corpus
from minitransformer.data.symbols import UNKNOWN
from minitransformer.parsing import normalise, prepare_craft, prepare_trees, read_trees, treebanks
from minitransformer.parsing.lexicon import Lexicon
from minitransformer.parsing.moves import NOTATIONS, build
from tests.helpers import ROOT, contents, write_lines
from tests.parsing.samples import MRG, grammar_trees


@pytest.mark.parametrize("notation", NOTATIONS)
def test_the_stored_tokens_are_the_trees(tree_files, tmp_path, notation):
    corpus = prepare_trees(tmp_path / "data", **tree_files, notation=notation)
    assert corpus.pairs == {"train": 200, "valid": 20, "test": 20}
    split, moves = corpus.split("train"), Lexicon(corpus.vocabulary).moves
    for row, tree in enumerate(read_trees(tree_files["train"])):
        source, target = (
            side.tokens[side.offsets[row] : side.offsets[row + 1] - 1] for side in vars(split).values()
        )
        assert build(map(moves.get, target), corpus.vocabulary.decode(source).split()) == normalise(tree)
    sentences, gold = corpus.text("test")
    assert gold == list(map(str, read_trees(tree_files["test"])))
    assert sentences == [" ".join(normalise(tree).words()) for tree in read_trees(tree_files["test"])]


def test_a_rare_word_is_its_shape_and_ending(tmp_path):
    verbs = [f"(VP (V {letter * 3}ked) (N it) (N <unk>) (N a▁b))" for letter in "abcdefghijkl"]
    lexicon = Lexicon(prepare_trees(tmp_path / "data", write_lines(tmp_path / "t", verbs)).vocabulary)
    ids = lexicon.encode_words(
        ["it", "It", "walked", "red", "Oslo", "DNA", "p53", "3.5", "±", "<unk>", "a▁b"]
    )
    assert UNKNOWN not in ids
    assert lexicon.vocabulary.decode(ids[:9]) == "it it <a>ked <a>ed <Aa> <A> <a1> <number> <sign>"


def test_a_folder_and_odd_trees_and_no_valid_split(cli, tmp_path):
    (tmp_path / "in" / "deeper").mkdir(parents=True)
    write_lines(tmp_path / "in" / "deeper" / "a.mrg", [MRG, *grammar_trees(58)])
    (tmp_path / "in" / ".DS_Store").write_bytes(b"\0")
    odd = write_lines(tmp_path / "odd", ["(S (-NONE- *))", "(S" + " (N a)" * 300 + ")"])
    done = cli("prepare", "trees", "--train", tmp_path / "in", odd, "--out", tmp_path / "data")
    facts = json.loads(cli("info", tmp_path / "data", "--json").out)
    assert facts["pairs"] == {"train": 57, "valid": 3} and "set aside 3" in done.err
    assert facts["dropped"] == {"train": {"no words": 1, "over 256 tokens": 1}}


def test_bad_requests_leave_nothing_behind(cli, tmp_path, tree_files, parser_run):
    good, empty = ["--train", tree_files["train"]], write_lines(tmp_path / "empty", [])
    for flags, message in [
        (["--train", write_lines(tmp_path / "bad", ["(S (N a))", "(S (N a)"])], "bad, line 2"),
        (["--train", tmp_path / "absent"], "there is no file"),
        (["--train", empty], "no training trees"),
        ([*good, "--test", empty], "test files hold no trees"),
        ([*good, "--vocab-size", 10], "use --vocab-size 19 or more"),
        ([*good, "--vocab-from", "en-de-tiny"], "is no parser"),
        ([*good, "--vocab-from", parser_run, "--notation", "paper"], "leave out --notation"),
    ]:
        done = cli("prepare", "trees", *flags, "--out", tmp_path / "data")
        assert done.status == 1 and message in done.err
        assert {path.name for path in tmp_path.iterdir()} == {"bad", "empty"}
    done = cli("prepare", "trees", *good, "--vocab-size", 19, "--out", tmp_path / "data")
    assert "vocab_size: 19" in done.out and "the vocabulary lacks" in done.err


def test_only_the_training_trees_can_show_that_the_vocabulary_is_too_small(tree_files, tmp_path, caplog):
    unseen = write_lines(tmp_path / "unseen", ["(X (Y (N a)) (Z (N b)))"] * 100)
    prepare_trees(tmp_path / "data", tree_files["train"], unseen)
    assert "the vocabulary lacks" not in caplog.text


@pytest.fixture
def articles(tmp_path, monkeypatch):
    """A CRAFT of three articles."""
    (folder := tmp_path / "served" / "penn").mkdir(parents=True)
    trees, table = grammar_trees(12), {}
    for name, split, lines in [
        ("1", "test", trees[:2]),
        ("2", "train", trees[2:9]),
        ("3", "valid", trees[9:]),
    ]:
        table[name] = (
            split,
            hashlib.sha256(write_lines(folder / f"{name}.tree", lines).read_bytes()).hexdigest(),
        )
    monkeypatch.setattr(treebanks, "ARTICLES", table)
    monkeypatch.setenv("MINITRANSFORMER_CACHE", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def served(articles, monkeypatch):
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=articles)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(treebanks, "CRAFT_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield articles
    server.shutdown()
    server.server_close()


def test_craft_is_the_same_from_anywhere(served, tmp_path):
    assert prepare_craft(tmp_path / "fetched").pairs == {"train": 7, "valid": 3, "test": 2}
    (tmp_path / "archives").mkdir()
    archives = [
        shutil.make_archive(tmp_path / "archives/CRAFT", kind, served.parent) for kind in ("gztar", "zip")
    ]
    for number, place in enumerate([served.parent, *archives, tmp_path / "archives", None]):
        if place is None:
            shutil.rmtree(served)  # so only the cache has them
        prepare_craft(tmp_path / str(number), folder=place)
        assert contents(tmp_path / str(number)) == contents(tmp_path / "fetched")


def test_a_changed_or_missing_article(served, tmp_path, cli):
    def prepare(*flags):
        return cli("prepare", "craft", "--out", tmp_path / "data", *flags).err

    write_lines(served / "2.tree", grammar_trees(3, seed=1))
    assert "checksum" in prepare() and not list((tmp_path / "cache").rglob("2.tree"))
    assert "is not a whole" in prepare("--from", served / "2.tree")
    assert "such as 2.tree, are not those of CRAFT" in prepare("--from", served)
    shutil.rmtree(tmp_path / "data")
    (served / "2.tree").unlink()
    assert "404" in prepare() and "lacks 1 of" in prepare("--from", served)


@pytest.mark.long
def test_the_real_craft(real_data, tmp_path, caplog):
    corpus = prepare_craft(tmp_path / "data", folder=real_data / "treebank")
    assert corpus.pairs == {"train": 18_949, "valid": 2780, "test": 9099}
    assert corpus.index["dropped"] == {"train": {"over 256 tokens": 2}} and "not those" not in caplog.text


def test_wsj_is_split_by_section(cli, tmp_path):
    for section in range(25):
        (folder := tmp_path / "wsj" / f"{section:02}").mkdir(parents=True)
        write_lines(folder / f"WSJ_{section:02}01.MRG", [f"( (NP\n  (CD {section})))"])
    assert cli("prepare", "wsj", "--from", tmp_path / "wsj", "--out", tmp_path / "data").status == 0
    corpus = Corpus(tmp_path / "data")
    assert (corpus.pairs["train"], corpus.text("valid")[0], corpus.text("test")[0]) == (20, ["22"], ["23"])
    assert Lexicon(corpus.vocabulary).notation == "paper"
    shutil.rmtree(tmp_path / "wsj" / "21")
    assert "section 21" in cli("prepare", "wsj", "--from", tmp_path / "wsj", "--out", tmp_path / "other").err


@pytest.mark.parametrize(("name", "shape"), [("wsj", (4, 1024, 2048)), ("craft", (3, 96, 192))])
def test_the_recipes_are_settings(name, shape):
    settings = read_settings(ROOT / "recipes" / f"parsing-{name}.toml", [])
    config = Config.preset(settings.pop("preset"), **settings)
    assert (config.layers, config.d_model, config.d_ff) == shape
