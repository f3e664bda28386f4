import inspect
from typing import Any

import numpy as np
from marking.parts import Draw, Inputs, Part, Results, Wrong, op, value

# A graph is written as steps, such as "v2 = 0.5 * v0 + -1.5 * v1". The last value is the loss.


def step(draw: Draw, made: int, left: int, right: int) -> str:
    a, b = draw.array(2)
    return f"v{made} = {a} * v{left} + {b} * v{right}"


def tree(draw: Draw) -> Inputs:
    leaves = draw.size(2, 6)
    unused, steps = list(range(leaves)), []
    for made in range(leaves, 2 * leaves - 1):
        left, right = (unused.pop(draw.size(0, len(unused) - 1)) for _ in range(2))
        steps.append(step(draw, made, left, right))
        unused.append(made)
    return {"leaves": leaves, "steps": steps}


def shared(draw: Draw) -> Inputs:
    leaves, steps = draw.size(1, 2), []
    for made in range(leaves, leaves + draw.size(1, 9)):
        pair = made - 1, draw.size(0, made - 1)
        steps.append(step(draw, made, *draw.choice(pair, pair[::-1])))
    return {"leaves": leaves, "steps": steps}


def deep(draw: Draw) -> Inputs:
    return shared(draw) | {"times_averaged_with_itself": draw.choice(2, 40, 1190)}


def gradients(
    backpropagate: Any, leaves: int, steps: list[str], times_averaged_with_itself: int = 0
) -> Results:
    tools = inspect.unwrap(backpropagate).__globals__  # the student may have added to Value

    def weighted_sum(a: float, b: float) -> Any:
        calls = []

        def backward(dy: float) -> tuple[float, float]:
            calls.append(dy)
            if times_averaged_with_itself and len(calls) > 1:
                raise Wrong("A backward function was called twice. That can double the work at every layer")
            return a * dy, b * dy

        return lambda x, y: (a * x + b * y, backward)

    values = {f"v{n}": tools["Value"](f"v{n}", 1.0) for n in range(leaves)}
    for name, _, a, _, left, _, b, _, right in map(str.split, steps):
        loss = tools["record"](name, weighted_sum(float(a), float(b)), values[left], values[right])
        values[name] = loss
    chain = [loss]
    for n in range(times_averaged_with_itself):
        chain.append(tools["record"](f"mean{n}", weighted_sum(0.5, 0.5), chain[-1], chain[-1]))
    try:
        backpropagate(chain[-1])
    finally:
        for link in chain:  # a browser's stack is too small to free so deep a graph at once
            link.inputs = ()
    return {f"{name}.grad": made.grad for name, made in values.items()}


def broadcast(draw: Draw) -> Inputs:
    whole = draw.shape(1, 4)
    kept = whole[draw.size(0, len(whole)) :]
    return {"dy": draw.array(*whole), "shape": tuple(draw.choice(1, size) for size in kept)}


def any_array(draw: Draw) -> Inputs:
    x = draw.array(*draw.shape(1, 2))
    return {"x": x + draw.choice(0, 900) * np.sign(x)}


MINUTES = 60
PARTS = [
    Part("backpropagate: trees", 1, tree, gradients),
    Part("backpropagate: shared values", 1, shared, gradients, cases=40),
    Part("backpropagate: deep graphs", 1, deep, gradients, cases=15),
    value("unbroadcast", 1, broadcast, "dx"),
    *op("log_cosh", (2, 4), any_array, "x"),
]
