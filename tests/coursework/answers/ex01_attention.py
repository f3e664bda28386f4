import math

import numpy


def softmax(z):
    return numpy.exp(z - numpy.logaddexp.reduce(z, axis=-1, keepdims=True))


def mixed(score, queries, keys, values):
    rows = []
    for query in queries:
        shares = softmax(numpy.array([score(query, key) for key in keys]))
        rows.append(list(sum(share * value for share, value in zip(shares, values, strict=True))))
    return rows


def attention(queries, keys, values):
    return mixed(lambda a, b: numpy.dot(a, b) / math.sqrt(len(a)), queries, keys, values)


def cosine_attention(queries, keys, values, tau):
    return mixed(lambda a, b: a @ b / math.hypot(*a) / math.hypot(*b) / tau, queries, keys, values)
