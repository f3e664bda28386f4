"""Long, noisy series, made fit to draw."""

import numpy as np

from autograd import Array

MOST_POINTS = 2000  # more than a panel has pixels across


def half_window(count: int) -> int:
    """How many points on each side are averaged: about a fiftieth of the series in all."""
    return count // 100


def moving_mean(values: Array) -> Array:
    """Centred, so that it does not lag. It narrows at both ends, and passes over NaN."""
    places = np.arange(len(values))
    half = np.minimum(half_window(len(values)), np.minimum(places // 4, places[::-1] + 10))
    start, stop = places - half, np.minimum(places + half + 1, len(values))
    sums, counts = (np.cumsum(np.r_[0, terms]) for terms in (np.nan_to_num(values), ~np.isnan(values)))
    return _ratio(sums[stop] - sums[start], counts[stop] - counts[start])


def moving_rate(amount: Array, seconds: Array) -> Array:
    """Amount a second around each point, from two totals that count from the run's start."""
    places, half = np.arange(len(amount)), half_window(len(amount))
    start, stop = np.maximum(places - half, 0), np.minimum(places + half + 1, len(amount))
    amount, seconds = np.r_[0, amount], np.r_[0, seconds]
    return _ratio(amount[stop] - amount[start], seconds[stop] - seconds[start])


def thinned(x: Array, y: Array) -> tuple[Array, Array]:
    """The ends, and the lowest and highest point of each stretch, so that no spike is lost."""
    if len(y) <= MOST_POINTS:
        return x, y
    known = np.flatnonzero(~np.isnan(y))
    stretches = [places for places in np.array_split(known, MOST_POINTS // 2 - 1) if len(places)]
    extremes = [places[pick(y[places])] for places in stretches for pick in (np.argmin, np.argmax)]
    kept = np.unique([0, *extremes, len(y) - 1])
    return x[kept], y[kept]


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below > 0)
