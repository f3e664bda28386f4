import io
import json

import numpy as np
import pytest

from minitransformer import Config, Transformer, UserError
from minitransformer.data import Corpus, Vocabulary
from minitransformer.decoding.beam import beam_search
from minitransformer.parsing import Parser, load_parser, normalise, prepare_trees, read_tree
from minitransformer.parsing.constraint import BEGIN, STOP, Constraint, Partial, State
from minitransformer.parsing.lexicon import Lexicon
from minitransformer.parsing.moves import NOTATIONS, build
from minitransformer.plots.trees import draw_tree
from tests.helpers import ROOT, write_lines
from tests.parsing.samples import ONE_A_LINE

FIXTURE = ROOT / "tests/fixtures/parser-1"
ODD_LINES = ["a", "( f(x) ) [ ] )S (NP XX", "日本 😀 <unk> ▁ , .", "the dog , " * 40]


@pytest.fixture(scope="module", params=NOTATIONS)
def vocabulary(request, tree_files, tmp_path_factory):
    return prepare_trees(tmp_path_factory.mktemp("data"), **tree_files, notation=request.param).vocabulary


@pytest.mark.parametrize("positions", ["learned", "sinusoidal"])
def test_even_an_untrained_model_gives_trees_of_exactly_the_words(vocabulary, positions):
    config = Config(len(vocabulary), 1, 8, 12, 2, positions=positions, max_positions=25)
    trees = Parser(Transformer(config), vocabulary).parse([*ODD_LINES, " "], beam=2)
    assert trees.pop() is None
    for line, tree in zip(ODD_LINES, trees, strict=True):
        assert tree.words() == line.replace("(", "-LRB-").replace(")", "-RRB-").split()
        assert normalise(read_tree(str(tree))) == tree


def search(vocabulary, scores, words, limit, beam, alpha=0):
    """The trees that the constraint lets through, for a model that always gives these scores."""
    constraint = Constraint(Lexicon(vocabulary))
    step = constraint.around(lambda rows, last: (np.tile(scores, (len(last), 1)), rows))
    state = State(np.zeros(1), [Partial(len(words), limit)])
    (found,) = beam_search(step, state, [limit], beam, alpha, start=BEGIN, end=STOP)
    assert all(hypothesis.tokens[-1] == STOP for hypothesis in found)
    return [build([constraint.moves[column] for column in tokens], words) for tokens, _ in found]


@pytest.mark.parametrize(("words", "limit"), [(5, 12), (100, 400)])
def test_a_model_that_only_wants_to_open_phrases_still_ends(vocabulary, words, limit):
    scores = np.full(len(vocabulary), -9.0)
    for id_, move in Lexicon(vocabulary).moves.items():
        scores[id_] += 2 * len(move.opens) - (move.back_to not in ("", *move.opens[-1:]))
    (tree,) = search(vocabulary, scores, ["a"] * words, limit, beam=1)
    assert read_tree(str(tree)).words() == ["a"] * words


def test_the_constraint_forbids_no_tree():
    vocabulary = Vocabulary.of_words(["(trees:1:paper)", "(S", ")S", "XX"])
    trees = search(vocabulary, np.full(len(vocabulary), -1.0), ["a", "b"], limit=7, beam=100, alpha=9)
    found = sorted(str(tree).replace("(XX a)", "a").replace("(XX b)", "b") for tree in trees)
    assert found == ["(S (S a b))", "(S (S a) b)", "(S a (S b))", "(S a b)"]


def test_batches_make_no_difference(parser_run, treebank):
    parser, sentences = load_parser(parser_run), [*treebank.text("test")[0][:8], "cow near", "hid"]
    assert parser.parse(sentences) == parser.parse(sentences[::-1], batch_size=1)[::-1]


def test_from_training_to_a_score_and_back_to_training(cli, parser_run, treebank, tree_files, tmp_path):
    model, parsed = tmp_path / "model", tmp_path / "parsed"
    assert cli("average", parser_run, "--last", 2, "--out", model).status == cli("info", model).status == 0
    scores = {}
    for name in ("right-branching", model):
        assert (
            cli("parse", name, "--input", treebank.folder / "test.source.txt", "--output", parsed).err == ""
        )
        scores[name] = json.loads(cli("score-trees", tree_files["test"], parsed, "--json").out)
        assert scores[name]["valid"] == 20
    assert scores[model]["f1"] > 90 and 20 < scores["right-branching"]["f1"] < 60

    files = "--train", tree_files["train"], parsed, "--valid", tree_files["valid"]
    for name, flags, start in [("new", [], []), ("same", ["--vocab-from", model], ["--init-from", model])]:
        assert cli("prepare", "trees", *files, *flags, "--out", tmp_path / name).status == 0
        assert Corpus(tmp_path / name).pairs["train"] == 220
        settings = "--preset", "toy", "--set", "batch_tokens=64", "--steps", 1, "--threads", 1
        assert cli("train", tmp_path / name, *settings, *start, "--out", tmp_path / f"{name}-run").status == 0


def test_one_line_out_for_each_line_in(cli, parser_run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a dog\r\n\n" + b"the cat , " * 30)))
    done = cli("parse", parser_run)
    short, blank, long = done.out.splitlines()
    assert (read_tree(short).words(), blank, len(read_tree(long).words())) == (["a", "dog"], "", 90)
    assert "line 3 has over 29 words" in done.err


def test_raw_text_and_trees_as_input(cli, parser_run, treebank, tmp_path):
    for flags, last in [([], "."), (["--tokenize"], "."), (["--no-tokenize"], "hid.")]:
        assert read_tree(cli("parse", parser_run, *flags, "a dog hid.").out).words()[-1] == last
    for command in (["translate", parser_run], ["evaluate", parser_run, treebank.folder]):
        assert "parse`" in (done := cli(*command)).err and done.status == 1
    gold = write_lines(tmp_path / "gold", ONE_A_LINE)
    refused = cli("parse", parser_run, "--input", gold)
    assert "add --trees" in refused.err and not refused.out
    assert cli("parse", parser_run, "(A) dogs hid (Figure 1) .").status == 0
    first, _ = cli("parse", parser_run, "--input", gold, "--trees").out.splitlines()
    assert [leaf.tag for leaf in read_tree(first).leaves()] == ["DT", "NN", "VBD", "VBN", "."]


def test_mistakes(cli, parser_run, tmp_path):
    text = write_lines(tmp_path / "text", ["a dog"])
    for arguments, message in [
        (["en-de-tiny", "a dog"], "en-de-tiny translates text, and is no parser"),
        ([parser_run, "a dog", "--input", text], "not both"),
        ([parser_run, "--input", text, "--output", text], "overwrite"),
        ([parser_run, "a dog", "--beam", 0], "beam must be"),
        ([parser_run, "a " * 20_001], "over the limit"),
        ([parser_run, "a dog", "--draw", tmp_path / "tree.doc"], ".png or .svg"),
    ]:
        done = cli("parse", *arguments)
        assert (done.status, done.out) == (1, "") and message in done.err
    assert "use `minitransformer parse`" in cli("translate", parser_run, "--input", text).err


def test_the_picture_has_every_word_and_label_and_none_overlap(cli, parser_run, tmp_path):
    assert cli("parse", parser_run, "the $cat$ ( hid", "--draw", tmp_path / "tree.svg").status == 0
    assert all(f">{text}<" in (tmp_path / "tree.svg").read_text() for text in ("$cat$", "(", "S"))
    figure = draw_tree(read_tree("(S (WHADVP (W i)) (WHADVP (W i)) (VP (XX extraordinarily) (NP (XX so))))"))
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) == 11 and all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_a_parser_of_format_1_still_loads_and_a_newer_one_is_refused():
    (tree,) = load_parser(FIXTURE).parse(["the old dog hid behind a cow ."])
    expected = "(S (NP (D the) (J old) (N dog)) (VP (V hid) (PP (I behind) (NP (D a) (N cow)))) (. .))"
    assert tree == normalise(read_tree(expected))
    with pytest.raises(UserError, match="upgrade"):
        Lexicon(Vocabulary.of_words(["(trees:2:short)", "a"]))
