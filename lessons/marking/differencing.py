"""Tell a derived gradient from one that an answer estimates by finite differences.

An estimate has two signs, and neither depends on the machine's speed. It carries the forward pass's rounding
errors, divided by its small step, so it jumps when the input moves by a rounding error. And it usually calls
the forward pass on nudged copies of the input.
"""

import copy
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from autograd import Array
from marking.parts import Gradients, Inputs

FACTORS = (1e6 / 3, 1 + 2**-50)  # the first leaves the gradient alone only where the op is linear
JUMP = 1e-13  # a derived gradient moves by about 1e-16, and an estimate with a step of 1e-6 by 1e-10
TWINS = 5  # for each gradient. Most of them must show a sign, since a derived one may be unlucky once
NUDGE = 0.02


class Twin(NamedTuple):
    """A case, with one input times a factor that does not change that input's true gradient."""

    case: int
    factor: float

    def inputs(self, original: Inputs, name: str) -> Inputs:
        return copy.deepcopy(original) | {name: np.asarray(original[name] * self.factor)}


def find_twins(part: Gradients, solution: Any, cases: Sequence[Inputs], name: str) -> list[Twin]:
    """From the largest cases, in which rounding has the most chances to show."""
    twins: list[Twin] = []
    for number, inputs in reversed(list(enumerate(cases))):
        gradient = part.results(solution, copy.deepcopy(inputs))[f"d{name}"]
        for twin in (Twin(number, factor) for factor in FACTORS if abs(gradient).max(initial=0) > 1e-3):
            try:
                other = part.results(solution, twin.inputs(inputs, name))[f"d{name}"]
            except Exception:  # the input has left the op's domain
                continue
            if jump(gradient, other) < JUMP / 20:
                twins.append(twin)
                break
        if len(twins) == TWINS:
            break
    return twins


def jump(gradient: Array, other: Array) -> float:
    return float(abs(gradient - other).max() / max(1, abs(gradient).max()))


class Nudges:
    """Is shown each call, and collects the arguments that are nearly `x`, but not quite."""

    def __init__(self, x: Array) -> None:
        self.x, self.reach = x.copy(), NUDGE * min(1, abs(x).max())
        self.seen: set[bytes] = set()

    @property
    def several(self) -> bool:
        """One may be a guard against dividing by 0."""
        return len(self.seen) > 1

    def on_call(self, frame: FrameType) -> None:
        values: Any = {} if self.several else frame.f_locals  # as a call begins, only its arguments have any
        for argument in map(values.get, frame.f_code.co_varnames):
            for one in argument[:9] if type(argument) is tuple else [argument]:
                comparable = type(one) is np.ndarray and one.dtype.kind in "fc" and one.shape == self.x.shape
                if comparable and 0 < abs(one - self.x).max() <= self.reach:
                    self.seen.add(one.tobytes())
