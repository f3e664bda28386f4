import math

import numpy as np


def embedding(matrix, tokens, factor):
    picks = factor * (tokens[..., None] == np.arange(len(matrix)))
    return picks @ matrix, lambda g: (picks.reshape(-1, len(matrix)).T @ g.reshape(-1, g.shape[-1]), None)


def positional_encoding(n, d):
    return [[(math.sin, math.cos)[j % 2](p / 10000 ** (j // 2 * 2 / d)) for j in range(d)] for p in range(n)]


def rotary(x, first):
    t, i = np.ogrid[: x.shape[1], : x.shape[2] // 2]
    turn = np.exp(1j * (first + t) / 10000 ** (2 * i / x.shape[2]))
    return (x.view(complex) * turn).view(float), lambda g: ((g.view(complex) / turn).view(float),)
