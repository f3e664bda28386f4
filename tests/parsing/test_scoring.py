import json
import tracemalloc

import pytest

from minitransformer.parsing import normalise, read_tree, score_trees
from minitransformer.parsing.parameters import COLLINS, read_parameters
from minitransformer.parsing.reading import read_parses
from tests.helpers import write_lines
from tests.parsing.samples import MRG, ONE_A_LINE

GOLD = "(S (NP (D a) (N b)) (VP (V c) (PRT (R d))) (. .))"


@pytest.fixture
def score(cli, tmp_path):
    def run(gold, test, *flags):
        files = write_lines(tmp_path / "gold", gold), write_lines(tmp_path / "test", test)
        done = cli("score-trees", *files, "--json", *flags)
        return json.loads(done.out) | {"warning": done.err} if done.status == 0 else done.err

    return run


@pytest.mark.parametrize(
    ("test", "recall", "precision"),
    [
        ("(S (NP-SBJ=1 (D a) (N b)) (VP (V c) (ADVP (R d)) (. .)))", 100, 100),
        ("(S (XX a) (VP (XX b) (XX c) (PRT (XX d))) (XX .))", 50, 66.67),
        ("(S (NP (NP (NP (D a) (N b)))) (V c) (R d) (NP (-NONE- *)) (. .))", 50, 50),
        ("( (X (D a) (N b) (V c) (R d) (. .)))", 0, 0),
        (f"(ROOT {GOLD})", 100, 100),
    ],
)
def test_scores_worked_by_hand(score, test, recall, precision):
    found = score([f"( {GOLD})"], [test])
    assert (found["recall"], found["precision"], found["valid"]) == (recall, precision, 1)
    assert found["f1"] == pytest.approx(2 * recall * precision / max(1, recall + precision), abs=0.01)


def test_the_table_gives_shares_two_decimals_and_counts_none(cli, tmp_path):
    gold = write_lines(tmp_path / "gold", [GOLD])
    rows = [line.split() for line in cli("score-trees", gold, gold).out.splitlines()]
    assert ["f1", "100.00", "100.00"] in rows and ["valid", "1", "1"] in rows


def test_counts_are_pooled_and_long_sentences_are_told_apart():
    long = "(S " + "(N a) " * 41 + ")"
    gold, test = [read_tree(GOLD), read_tree(long)], [read_tree(GOLD), read_tree(long.replace("S", "X"))]
    found = score_trees(gold, test)
    assert (found["f1"], found["valid"], found["short"]["f1"], found["short"]["valid"]) == (80, 2, 100, 1)


def test_trees_without_tags_or_traces_are_all_scored(score):
    gold = [*ONE_A_LINE, "( (X (. .)))"]
    found = score(gold, [str(normalise(read_tree(line))) for line in gold])
    assert (found["f1"], found["valid"], found["warning"]) == (100, 3, "")


def test_a_blank_line_is_a_failed_parse_only_among_trees_of_one_line(score):
    first, second = ONE_A_LINE
    for gold, test in [([MRG], ONE_A_LINE), (ONE_A_LINE, [MRG]), (ONE_A_LINE, [first, "", second, "", ""])]:
        assert score(gold, test)["valid"] == 2
    for gold, test in [
        ([MRG], ["", second]),
        (ONE_A_LINE, [first, ""]),
        ([first, "", second], ["", "", second]),
    ]:
        found = score(gold, test)
        assert (found["valid"], found["skipped"], found["errors"]) == (1, 1, 0)
        assert "1 of 2 sentences are not scored" in found["warning"]
    assert "gold has 3 trees, but" in score([*ONE_A_LINE, GOLD], [MRG])
    assert "gold has 2 trees, but" in score(ONE_A_LINE, [first])
    assert "holds no trees" in score([""], [first])


def test_other_words_are_an_error(score):
    found = score([GOLD] * 4, [GOLD.replace(" a)", " z)"), GOLD.replace("(. ", "(N "), "(())", "(TOP ())"])
    assert (found["valid"], found["errors"], found["skipped"], found["f1"]) == (0, 2, 2, 0)


def test_a_parameter_file(score, tmp_path):
    params = write_lines(tmp_path / "prm", ["# unlabelled", "LABELED 0 ", "CUTOFF_LEN 4", "EQ_WORD z a"])
    found = score([GOLD], [GOLD.replace(" a)", " z)").replace("NP", "X")], "--params", params)
    assert (found["f1"], found["short"]["valid"]) == (100, 0)
    assert "prm, line 2" in score([GOLD], [GOLD], "--params", write_lines(params, ["", "LABELED yes"]))


def test_it_agrees_with_evalb_on_each_sentence_of_its_sample(real_data, cli):
    folder = real_data / "treebank/evalb"
    command = "score-trees", folder / "sample.gld", folder / "sample.tst", "--params", folder / "sample.prm"
    ours = [line.split() for line in cli(*command, "--each").out.splitlines()[1:25]]
    theirs = [line.split()[:-1] for line in (folder / "sample.rsl").read_text().splitlines()[3:27]]
    for row in theirs:
        row[9] = row[9] if row[2] == "0" else "0"  # it gives a number of words even where it scores none
    assert ours == theirs
    found = json.loads(cli(*command, "--json").out)
    keys = "recall", "precision", "valid", "complete_match", "average_crossing", "tagging_accuracy"
    assert [found[key] for key in keys] == [87.76, 90.53, 17, 52.94, 0.06, 98.15]
    assert [found["short"][key] for key in keys] == [81.25, 85.25, 16, 50, 0.06, 96.88]
    assert read_parameters(folder / "COLLINS.prm") == COLLINS


def test_a_file_of_trees_costs_little_more_memory_than_its_text():
    lines = [f"(S (NP (DT the) (NN dog{n})) (VP (VBD saw) (NP (DT a) (NN cat))) (. .))" for n in range(1000)]
    tracemalloc.start()
    parses = read_parses(lines, "trees")
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(parses) == 1000 and held < 6 * sum(map(len, lines))
