from typing import Any

import numpy as np
from marking.parts import Draw, Inputs, Part, Results, Wrong, named, value

from autograd import Array

END = 3
TABLE = "log_p[ids so far, last id or 0, next id]"


def table(draw: Draw) -> Inputs:
    limit, size = draw.size(1, 5), draw.size(4, 5)
    odds = draw.rng().random((limit, size, size)) ** 3 + 0.001
    odds[0, :, END] += 0.2  # an early end, which a longer sentence may still beat
    return {TABLE: np.log(odds / odds.sum(axis=-1, keepdims=True)), "limit": limit}


def with_beam(draw: Draw) -> Inputs:
    return table(draw) | {
        "width": draw.choice(2, 3, 4, 3, 6, 1),
        "alpha": draw.choice(0.6, 3.0, 1.0, 2.0, 0.0),
    }


def predictor(log_p: Array) -> Any:
    def predict(tokens: list[int]) -> Array:
        if len(tokens) > len(log_p):
            raise Wrong("A hypothesis has grown past the limit")
        return log_p[len(tokens) % len(log_p), tokens[-1] if len(tokens) else 0].copy()

    return predict


def greedy_search(greedy: Any, **inputs: Any) -> Results:
    return {"tokens": greedy(predictor(inputs[TABLE]), inputs["limit"])}


def beam_search(beam: Any, **inputs: Any) -> Results:
    log_p, *options = inputs.values()
    return named("beam", ["tokens", "score"], beam(predictor(log_p), *options))


def probabilities(draw: Draw) -> Inputs:
    counts = draw.rng().permutation(20)[: draw.size(1, 6)] + 1
    return {"p": counts / counts.sum(), "share": draw.choice(0.501, 0.101, 0.701, 0.901)}


MINUTES = 60
PARTS = [
    Part("greedy", 2, table, greedy_search),
    Part("beam", 5, with_beam, beam_search, cases=80),
    value("nucleus", 3, probabilities, "kept"),
]
