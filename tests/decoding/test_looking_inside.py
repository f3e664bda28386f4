"""n-best lists, sampling, and the log-probability of given pairs."""

import json
import math
from collections import Counter

import numpy as np
import pytest

import minitransformer
from minitransformer.data.symbols import END
from minitransformer.decoding.beam import length_penalty
from minitransformer.decoding.sampling import collect, draws
from tests.helpers import write_lines, write_sides


@pytest.fixture(scope="module")
def translator(trained):
    return minitransformer.load(trained)


@pytest.fixture
def file(corpus, tmp_path):
    return write_lines(tmp_path / "in", [*corpus.text("test")[0][:3], ""])


def test_n_best_is_a_sorted_list_of_different_texts_for_each_line(cli, trained, file):
    command = "translate", trained, "--input", file
    lists = list(map(json.loads, cli(*command, "--n-best", 3, "--json").out.splitlines()))
    assert [found[0]["text"] for found in lists] == cli(*command).out.splitlines()
    for found in lists[:3]:
        assert (
            len({one["text"] for one in found}) == 3
            and found[0]["score"] > found[1]["score"] > found[2]["score"]
        )
    assert lists[3] == [{"text": "", "score": 0}]
    rows = [line.split("\t") for line in cli(*command, "--n-best", 9).out.splitlines()]
    assert Counter(row[0] for row in rows)["1"] > 4


def test_the_search_and_the_forward_pass_agree_on_a_log_probability():
    translator, source = minitransformer.load("en-de-tiny"), "The dog is sleeping."
    (found,) = translator.n_best([source], 2, alpha=1.0)
    scored = translator.score_pairs([(source, one.text) for one in found])
    for one, (log_probability, tokens) in zip(found, scored, strict=True):
        assert (one.log_probability, one.tokens) == (pytest.approx(log_probability, abs=1e-4), tokens)
        assert one.score == pytest.approx(log_probability / length_penalty(tokens, 1.0), abs=1e-4)


def test_the_best_lines_of_two_sentences_are_the_best_sums(translator, corpus):
    first, second = corpus.text("test")[0][:2]
    one, other, both = translator.n_best([first, second, f"{first} {second}"], 4)
    sums = sorted((a.score + b.score for a in one for b in other), reverse=True)
    assert [found.score for found in both] == pytest.approx(sums[:4], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.6, 0.3, 0.1]),
        ({"top_k": 2}, [2 / 3, 1 / 3, 0]),
        ({"temperature": 0.5}, [36 / 46, 9 / 46, 1 / 46]),
    ],
)
def test_draws_follow_the_probabilities(options, shares):
    row, count = np.r_[[-np.inf] * 4, np.log([0.6, 0.3, 0.1])], 2000
    drawn = sample(
        lambda state, last: (np.tile(row, (len(last), 1)), state),
        np.zeros(count),
        [1] * count,
        range(count),
        **options,
    )
    assert np.bincount([one.tokens[0] for one in drawn], minlength=7) / count == pytest.approx(
        [0] * 4 + shares, abs=0.025
    )
    assert all(one.score == row[one.tokens[0]] for one in drawn)


def sample(step, state, limits, seeds, temperature=1.0, top_k=0):
    return collect(draws(step, state, limits, seeds, 2, [END], temperature, top_k), len(limits))


def test_a_draw_stops_at_the_end_symbol_or_its_limit():
    table = np.log(np.eye(6)[[0, 0, 4, 0, 5, END]] + 1e-30)
    drawn = sample(lambda state, last: (table[last], state), np.zeros(2), [9, 2], [0, 1])
    assert [one.tokens for one in drawn] == [[4, 5, END], [4, 5]]


def test_the_seed_and_the_line_decide_a_sample(cli, trained, file):
    def drawn(*flags):
        return cli("translate", trained, "--input", file, "--sample", *flags).out

    assert drawn("--seed", 1) == drawn("--seed", 1, "--batch-size", 1, "--threads", 1) != drawn("--seed", 2)
    assert drawn("--top-k", 1) == cli("translate", trained, "--input", file, "--beam", 1).out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--n-best", 0], "n-best must be from 1"),
        (["--seed", 1], "add --sample"),
        (["--sample", "--beam", 2], "is for beam search"),
        (["--sample", "--temperature", 0], "use --beam 1"),
        (["--sample", "--seed", -1], "seed must be 0 or more"),
    ],
)
def test_a_wrong_flag_is_named(cli, trained, file, flags, message):
    done = cli("translate", trained, "--input", file, *flags)
    assert done.status and message in done.err and not done.out


def test_score_pairs_gives_a_line_for_each_pair(cli, trained, translator, corpus, tmp_path):
    (source, *_), (right, wrong, *_) = corpus.text("test")
    pairs = [(source, right), (source, wrong), ("", ""), (source, "Hund " * 300), (source, right)]
    files = write_sides(tmp_path / "pairs", pairs)
    rows = [
        list(map(float, line.split("\t"))) for line in cli("score-pairs", trained, *files).out.splitlines()
    ]
    assert len(rows) == 5 and rows[0] == rows[4] and 0 > rows[0][0] > rows[1][0] and rows[3][0] == -math.inf
    loss = translator.model.loss(
        *(np.array([[*translator.vocabulary.encode(side), END]]) for side in pairs[0])
    )
    assert rows[0] == pytest.approx([-loss.unsmoothed / loss.tokens, -loss.unsmoothed, loss.tokens], abs=1e-3)
    as_json = cli("score-pairs", trained, *files, "--json").out.splitlines()
    assert json.loads(as_json[3])["log_probability"] is None

    short, out = write_lines(tmp_path / "short", [right]), tmp_path / "out"
    assert "short" in cli("score-pairs", trained, files[0], short, "--output", out).err and not out.exists()
