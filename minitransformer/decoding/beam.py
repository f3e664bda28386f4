"""Beam search (section 6.1), for many sentences at once. It knows nothing of the model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd import Array, array_module, to_host
from minitransformer.model.symbols import OUR_SYMBOLS

# (state, last tokens (N,)) -> (log-probabilities of the next token (N, V), new state).
# A state has one row for each live hypothesis, and `state[rows]` must pick among them, as an array does.
Step = Callable[[Any, Array], tuple[Array, Any]]

MOST_PASSES = 16  # over a row of scores, before NumPy's partition is the quicker way to its best
CACHED_ROWS = 32  # stay in a processor's cache from one pass to the next


class Hypothesis(NamedTuple):
    tokens: list[int]  # with the end symbol, unless the limit cut it short
    score: float


def length_penalty(length: int | Array, alpha: float) -> Any:
    """From Wu et al. (2016). Dividing by it offsets what each further token takes from a log-probability."""
    return ((5 + length) / 6) ** alpha


def beam_search(
    step: Step,
    state: Any,
    limits: Sequence[int],
    beam: int = 4,
    alpha: float = 0.6,
    start: int = OUR_SYMBOLS.start,
    end: int | tuple[int, ...] = OUR_SYMBOLS.end,
    exact: bool = True,
) -> list[list[Hypothesis]]:
    """Each sentence's finished hypotheses, best first. Sentence i gets at most limits[i] tokens.

    Each step keeps a sentence's `beam` likeliest continuations. Those that end are set aside, so a beam
    of 1 is greedy search. An `exact` search goes on while a live hypothesis could still win, which is very
    long if alpha is large. Otherwise it stops once `beam` have ended, and the likeliest of all is among them.
    """
    limit = np.asarray(limits)
    finished: list[list[Hypothesis]] = [[] for _ in limit]
    best_finished, likeliest_finished = np.full((2, len(limit)), -np.inf)

    # The N live hypotheses of all sentences, one a row.
    sentence = np.arange(len(limit))  # (N,) whose it is
    tokens = np.full((len(limit), 1), start)  # (N, 1 + length)
    total = np.zeros(len(limit))  # (N,) its log-probability

    while len(sentence):
        log_probabilities, state = step(state, tokens[:, -1])
        parent, token, total = _best_continuations(log_probabilities, total, sentence, beam)
        sentence, tokens = sentence[parent], np.column_stack([tokens[parent], token])

        length = tokens.shape[1] - 1
        ended = (token[:, None] == end).any(1) | (length >= limit[sentence])
        for row in np.flatnonzero(ended):
            score = float(total[row] / length_penalty(length, alpha))
            finished[sentence[row]].append(Hypothesis(tokens[row, 1:].tolist(), score))
            best_finished[sentence[row]] = max(best_finished[sentence[row]], score)
        np.maximum.at(likeliest_finished, sentence[ended], total[ended])

        if exact:  # a total can only fall, so the best that it can become is itself over the largest penalty
            wanted = total / length_penalty(limit[sentence], alpha) > best_finished[sentence]
        else:
            too_few = np.array([len(found) < beam for found in finished])
            wanted = too_few[sentence] | (total > likeliest_finished[sentence])
        live = ~ended & np.isin(sentence, sentence[~ended & wanted])
        sentence, tokens, total, state = sentence[live], tokens[live], total[live], state[parent[live]]

    return [sorted(found, key=lambda hypothesis: -hypothesis.score)[:beam] for found in finished]


def _best_continuations(
    log_probabilities: Array, total: Array, sentence: Array, beam: int
) -> tuple[Array, Array, Array]:
    """(parent row, token, new total) of each sentence's `beam` best continuations."""
    width = min(beam, log_probabilities.shape[1])  # no row can give more than this
    token, gain = (found.ravel() for found in largest(log_probabilities, width))  # (N * width,)
    parent = np.arange(len(total)).repeat(width)
    total = total[parent] + gain

    order = np.lexsort((token, -total, sentence[parent]))  # by sentence, then best first
    owner = sentence[parent[order]]
    rank = np.arange(len(order)) - np.searchsorted(owner, owner)
    chosen = order[(rank < beam) & (total[order] > -np.inf)]
    return parent[chosen], token[chosen], total[chosen]


def largest(x: Array, count: int) -> tuple[Array, Array]:
    """The columns and values of each row's `count` largest entries, as NumPy arrays (N, count)."""
    xp = array_module(x)
    if xp is np and count > MOST_PASSES:
        columns = np.argpartition(x, -count, axis=1)[:, -count:]
        return columns, np.take_along_axis(x, columns, axis=1)
    if xp is np and len(x) > CACHED_ROWS:
        blocks = [largest(x[row : row + CACHED_ROWS], count) for row in range(0, len(x), CACHED_ROWS)]
        return np.vstack([block[0] for block in blocks]), np.vstack([block[1] for block in blocks])
    # Take the winner out, again and again. For a few, that is far quicker than a partition or a sort.
    x, rows, found = x.copy(), xp.arange(len(x)), xp.empty((2, len(x), count), "float64")
    for place in range(count):
        found[0, :, place] = winners = x.argmax(1)
        found[1, :, place] = x[rows, winners]
        x[rows, winners] = -np.inf
    columns, values = to_host(found)
    return columns.astype(int), values
