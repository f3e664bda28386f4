"""Exercise 10: decoding.

`predict(tokens)` takes a list of the ids written so far, which at first is empty. It returns the
log-probabilities (V,) of the next id. They are finite, any id may be written, and there are no ties.
"""

from collections.abc import Callable

import numpy as np

from autograd import Array

Predict = Callable[[list[int]], Array]
END = 3


def greedy(predict: Predict, limit: int) -> list[int]:
    """Write the likeliest id each time, until you have written END or `limit` ids. Return them, with END."""
    # BEGIN SOLUTION
    tokens: list[int] = []
    while END not in tokens and len(tokens) < limit:
        # MISTAKE: while len(tokens) < limit:
        # HINT: Nothing may follow END.
        tokens.append(int(predict(tokens).argmax()))
    return tokens
    # MISTAKE: return [token for token in tokens if token != END]
    # HINT: END stays in the result.
    # END SOLUTION


def beam(predict: Predict, limit: int, width: int, alpha: float) -> tuple[list[int], float]:
    """The lesson's beam search. Return (tokens, score) of the finished hypothesis with the highest score.

    At first the one live hypothesis is empty. Then, while any is live:

    1. Extend each live hypothesis by each id. A hypothesis's log P is the sum over its ids.
    2. Of all these together, keep the `width` with the highest log P, or all if there are fewer.
    3. One that was kept is finished if it ends with END, or has `limit` ids. The other kept ones are live.
       So fewer than `width` may be live, and the next step again keeps `width`.

    A finished hypothesis of n ids, END included, has the score log P / ((5 + n) / 6)^alpha, and alpha ≥ 0.
    You may stop early, but only if that cannot change the result.
    """
    # BEGIN SOLUTION
    live: list[tuple[float, list[int]]] = [(0.0, [])]
    finished: list[tuple[float, list[int]]] = []
    while live:
        # MISTAKE: while not finished:
        # HINT: The search stops at the first finished hypothesis. One that is still live may yet beat it.
        longer = [
            (log_p + gain, [*tokens, token])
            for log_p, tokens in live
            for token, gain in enumerate(predict(tokens))
        ]
        live = []
        for log_p, tokens in sorted(longer, reverse=True)[:width]:
            if tokens[-1] == END or len(tokens) == limit:
                score = log_p / ((5 + len(tokens)) / 6) ** alpha
                # MISTAKE: score = log_p
                # HINT: The length penalty is missing.
                # MISTAKE: score = log_p / ((5 + len(tokens) - (END in tokens)) / 6) ** alpha
                # HINT: The length in the penalty counts END.
                finished.append((score, tokens))
            else:
                live.append((log_p, tokens))
    score, tokens = max(finished)
    return tokens, score
    # END SOLUTION


def nucleus(p: Array, share: float) -> Array:
    """A variant: the probabilities that nucleus ("top-p") sampling draws from.

    p (V,) holds probabilities that all differ, and sum to 1. Keep the fewest of the likeliest ids whose
    probabilities sum to at least `share`, with 0 < share < 1. Set the others to 0, and scale what is kept to
    sum to 1. Return (V,), with each id in its old place. No such sum is exactly `share`.
    """
    # BEGIN SOLUTION
    order = np.argsort(-p)
    count = np.searchsorted(p[order].cumsum(), share) + 1
    # MISTAKE: count = max(1, np.searchsorted(p[order].cumsum(), share))
    # HINT: What you keep falls short of `share`. The id that takes the sum past it stays too.
    kept = np.zeros_like(p)
    kept[order[:count]] = p[order[:count]]
    # MISTAKE: kept[:count] = p[order[:count]]
    # HINT: The result is sorted. Each id must stay in its old place.
    return kept / kept.sum()
    # MISTAKE: return kept
    # HINT: What is kept must be scaled to sum to 1.
    # END SOLUTION
