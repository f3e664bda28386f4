import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitransformer.decoding import beam_search

END, A, B, SIZE = 0, 1, 2, 3


def search(model, limits, beam, alpha=0.6):
    """`model(sentence, prefix)` gives log-probabilities. The state's first column is the sentence."""

    def step(state, last):
        state = np.column_stack([state, last])
        return np.array([model(row[0], tuple(row[2:])) for row in state.tolist()]), state

    return beam_search(step, np.arange(len(limits))[:, None], limits, beam, alpha, start=9, end=END)


def table(rows):
    return lambda _, prefix: [rows.get(prefix, {}).get(token, -np.inf) for token in range(SIZE)]


def random_model(seed):
    return lambda sentence, prefix: np.log(
        np.random.default_rng([seed, sentence, *prefix]).dirichlet([1] * SIZE)
    )


def test_a_longer_hypothesis_can_win_after_a_shorter_one_has_ended():
    rows = {(): {A: -1.0, B: -1.1}, (A,): {END: 0}, (B,) * 5: {END: 0}} | {
        (B,) * n: {B: 0} for n in range(1, 5)
    }
    ((best, second),) = search(table(rows), [20], beam=2)
    assert (best.tokens, second.tokens) == ([B, B, B, B, B, END], [A, END])
    assert (best.score, second.score) == pytest.approx((-0.765, -0.912), abs=1e-3)


def test_one_ends_and_another_reaches_the_limit():
    rows = {
        (): {A: -1.0, B: -1.1},
        (A,): {END: 0},
        (A, END): {A: 0},
        (B,): {B: 0},
        (B, B): {B: 0},
        (B, B, B): {A: 0},
    }
    assert [found.tokens for found in search(table(rows), [4], beam=3)[0]] == [[B, B, B, A], [A, END]]


def test_it_stops_once_nothing_live_can_win():
    prefixes = []
    search(lambda _, prefix: prefixes.append(prefix) or [-0.1, -5, -6], [50], beam=3)
    assert prefixes == [()]


@given(st.integers(0, 10_000), st.lists(st.integers(1, 8), min_size=1, max_size=4))
def test_beam_1_is_greedy(seed, limits):
    model = random_model(seed)
    for sentence, found in enumerate(search(model, limits, beam=1)):
        greedy = []
        while len(greedy) < limits[sentence] and END not in greedy:
            greedy.append(int(model(sentence, greedy).argmax()))
        assert found[0].tokens == greedy


@given(
    st.integers(0, 10_000), st.lists(st.integers(1, 5), min_size=1, max_size=3), st.sampled_from([0, 0.6, 2])
)
def test_a_wide_beam_is_exhaustive_search(seed, limits, alpha):
    model = random_model(seed)
    for sentence, found in enumerate(search(model, limits, beam=100, alpha=alpha)):
        scores = {}
        for tokens in itertools.product(range(SIZE), repeat=limits[sentence]):
            tokens = tokens[: tokens.index(END) + 1] if END in tokens else tokens
            total = sum(model(sentence, tokens[:place])[token] for place, token in enumerate(tokens))
            scores[tokens] = total / ((5 + len(tokens)) / 6) ** alpha
        assert tuple(found[0].tokens) == max(scores, key=scores.get)
        assert found[0].score == pytest.approx(max(scores.values()))
