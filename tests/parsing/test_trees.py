import gzip
import tarfile

import pytest
from hypothesis import given

from minitransformer import UserError
from minitransformer.parsing import linearise, normalise, read_tree, read_trees, restore, right_branching
from minitransformer.parsing.moves import NOTATIONS, Move, build, to_tokens
from minitransformer.parsing.reading import trees_in_lines
from minitransformer.parsing.trees import MAX_DEPTH, split_punctuation
from tests.helpers import write_lines
from tests.parsing.samples import MRG, ONE_A_LINE, any_tree


def through_moves(tree, notation):
    return build(map(Move.read, to_tokens(tree, notation)), tree.words())


@pytest.mark.parametrize(
    "content",
    [
        MRG.encode(),
        "\n".join(ONE_A_LINE).encode(),
        " ".join(ONE_A_LINE).encode(),
        MRG.replace(" ", "\n").partition("*x*\n\n")[2].encode(),
        MRG.replace("\n", "\r\n").replace(" ", "\t").encode("utf-8-sig"),
        MRG.replace("é", "e\u0301").encode("utf-16"),
        MRG.replace("-LRB-)", "()").replace("-RRB-)", "))").encode(),
        gzip.compress(MRG.encode(), mtime=0),
    ],
    ids=["mrg", "one a line", "one line", "a word a line", "windows", "utf-16", "bare brackets", "gz"],
)
def test_every_layout_gives_the_same_trees(tmp_path, content):
    (path := tmp_path / "bäume 1.mrg").write_bytes(content)
    assert list(map(str, read_trees(path))) == ONE_A_LINE


@pytest.mark.parametrize(
    ("given_", "normal"),
    [
        (ONE_A_LINE[0], "(S (NP (XX The) (XX dog)) (VP (XX was) (VP (XX fed))) (XX .))"),
        (ONE_A_LINE[1], "(NP (XX -LRB-) (XX café) (XX -RRB-))"),
        ("(ROOT (TOP (NP (NN a))))", "(NP (XX a))"),
        ("( (NP (NN a)) (. .))", "(TOP (NP (XX a)) (XX .))"),
        ("( (UH Oh))", "(TOP (XX Oh))"),
        ("(NP (NN \u2009a\u00a0b\u200a) (SYM () (SYM [))", "(NP (XX a_b) (XX -LRB-) (XX [))"),
        ("( (S (NP (-NONE- *))))", "None"),
    ],
)
def test_normalising(given_, normal):
    assert str(normalise(read_tree(given_))) == normal


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("(S (NP (NN a))", "line 2: the brackets are unbalanced: add"),
        ("(S (NP (NN a))))", "line 2: the brackets are unbalanced: remove"),
        ("The dog barked .", "line 2: 'The' is outside"),
        ("(S (NP the dog))", "line 2: the word 'dog' has no brackets"),
        ("(S the (NN dog))", "line 2: the word 'the' has no brackets"),
        ("(S " * 100_000 + "(NN a)" + ")" * 100_000, f"line 2: this tree is nested more than {MAX_DEPTH}"),
    ],
    ids=range(6),
)
def test_a_bad_tree_gets_the_file_and_line(tmp_path, line, message):
    path = write_lines(tmp_path / "bad.mrg", [ONE_A_LINE[0], line, *ONE_A_LINE])
    with pytest.raises(UserError, match=f"bad.mrg, {message}"):
        list(read_trees(path))


def test_the_deepest_tree_works_throughout():
    text = "(S " * MAX_DEPTH + "(XX a)" + ")" * MAX_DEPTH
    tree = normalise(read_tree(text))
    assert [str(through_moves(tree, notation)) for notation in NOTATIONS] == [text, text]


def test_the_two_notations():
    tree = normalise(read_tree("(S (NP (NP (D the) (N dog)) (PP (P of) (NP (N mine))) (, ,)) (VP (V ran)))"))
    paper = "(S (NP (NP XX XX )NP (PP XX (NP XX )NP )PP XX )NP (VP XX )VP )S"
    short = "(S(NP(NP(XX) NP^1(XX) NP^2(PP(XX) PP^1(NP(XX) NP^2(XX) S^1(VP(XX)"
    assert [to_tokens(tree, "paper"), to_tokens(tree, "short")] == [paper.split(), short.split()]


@given(any_tree)
def test_any_tree_survives_every_way_of_writing_it(tree):
    assert read_tree(str(tree)) == restore(linearise(tree)) == tree
    assert through_moves(tree, "paper") == through_moves(tree, "short") == tree


@pytest.mark.parametrize("symbols", ["", "a", "(S a", "(S a )NP", "(S )S", "(S a )S b", ")S"])
def test_symbols_that_are_no_tree_are_refused(symbols):
    with pytest.raises(UserError, match="no tree"):
        restore(symbols.split())


@pytest.mark.long
def test_every_craft_tree_survives(real_data):
    count = 0
    with tarfile.open(real_data / "treebank/craft.tar.gz") as archive:
        for member in filter(lambda member: member.name.endswith(".tree"), archive):
            lines = archive.extractfile(member).read().decode().split("\n")
            for tree in map(normalise, trees_in_lines(lines, member.name)):
                assert through_moves(tree, "paper") == through_moves(tree, "short") == tree
                count += 1
    assert count == 30_830


def test_the_baseline_branches_right_and_stays_readable():
    assert str(right_branching("a b c ( .")) == "(S (XX a) (VP (XX b) (VP (XX c) (XX -LRB-))) (XX .))"
    assert str(right_branching(".")) == "(S (XX .))" and right_branching(" ") is None
    assert read_tree(str(right_branching("a " * 3000))).words() == ["a"] * 3000


def test_splitting_punctuation():
    found = split_punctuation("Dr. Li's mice (1,200, e.g. 3.5%) didn't run.")
    assert found == "Dr. Li 's mice ( 1,200 , e.g. 3.5 % ) did n't run ."
