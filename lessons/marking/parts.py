"""What a file of checks is written with. A part says what to ask of an answer, never what is right."""

import types
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from autograd import Array, Tensor
from minitransformer import UserError

Inputs: TypeAlias = dict[str, Any]  # arrays, numbers, text and None, and lists, tuples and dicts of them
Results: TypeAlias = dict[str, Array]
Option = TypeVar("Option")

CHECKS = "_checks.py"  # ends the name of an exercise's checks
TENTHS = np.array([n / 10 for n in range(-20, 21) if n])


class Wrong(Exception):
    """The answer broke a rule of its statement. The message is for the student."""


class Draw:
    """Makes up one input from bytes that Hypothesis drew. As it shrinks them, the input gets simpler.

    A byte picks a size or an option, and NumPy fills the arrays from those picks. With a strategy for each
    number, Hypothesis would take far longer, and its taste for equal sizes and equal values hides mistakes.
    """

    BYTES = 32

    def __init__(self, drawn: bytes, seed: str) -> None:
        small, fill, *self._left = drawn.ljust(self.BYTES, b"\0")
        self._reach = 512 if small < 40 else 256  # a few inputs keep to the lower half of every range
        self._picks = [zlib.crc32(seed.encode()), fill]

    @property
    def bytes_used(self) -> int:
        return self.BYTES - len(self._left)

    def size(self, low: int = 1, high: int = 4) -> int:
        """A whole number from low to high, inclusive."""
        if not self._left:
            raise ValueError(f"an input may draw at most {self.BYTES - 2} sizes and choices")
        # A size of 1 hides many mistakes, so it gets a third of another's chance.
        skipped = 2 if low == 1 else 0
        thirds = skipped + self._left.pop(0) * (3 * (high - low + 1) - skipped) // self._reach
        self._picks.append(low + thirds // 3)
        return self._picks[-1]

    def choice(self, *options: Option) -> Option:
        """One of these. Put the simplest first."""
        return options[self.size(0, len(options) - 1)]

    def shape(self, fewest: int, most: int) -> tuple[int, ...]:
        """That many axes, each of 1 to 3."""
        return tuple(self.size(1, 3) for _ in range(self.size(fewest, most)))

    def rng(self) -> "np.random.Generator":
        self._picks.append(0)
        return np.random.default_rng(zlib.crc32(repr(self._picks).encode()))

    def array(self, *shape: int) -> Array:
        """Tenths from -2 to 2, which are easy to work with by hand. None is 0."""
        return np.asarray(TENTHS[self.rng().integers(len(TENTHS), size=shape)])

    def ids(self, low: int, high: int, *shape: int) -> Array:
        """Whole numbers from low to high, inclusive."""
        return self.rng().integers(low, high + 1, shape)

    def mask(self, *shape: int) -> Array:
        return self.rng().random(shape) < 0.6


@dataclass
class Part:
    """Points that are won or lost together.

    `observe(function, **inputs)` uses the function, and gives what came of it as named numbers or arrays.
    They must be those that the solution gives. `allowed` names files of the library that an answer may call.
    """

    name: str  # the function's, then after a colon whatever tells its parts apart
    points: int
    inputs: Callable[[Draw], Inputs]
    observe: Callable[..., Mapping[str, Any]]
    allowed: Sequence[str] = ()
    cases: int = 25

    absolute_tolerance = 1e-8

    @property
    def function(self) -> str:
        return self.name.partition(":")[0]

    def draw(self, draw: Draw, solution: Any) -> Inputs:
        return self.inputs(draw)

    def results(self, function: Any, inputs: Inputs) -> Results:
        return {name: numbers(name, found) for name, found in self.observe(function, **inputs).items()}

    def expected(self, solution: Any, inputs: Inputs) -> Results:
        return self.results(solution, inputs)


@dataclass
class Gradients(Part):
    """The backward function of an op. Finite differences of the solution's value say what it should give."""

    of: Sequence[str] = ()

    absolute_tolerance = 1e-6

    def draw(self, draw: Draw, solution: Any) -> Inputs:
        inputs = self.inputs(draw)
        return inputs | {"dy": draw.array(*np.shape(solution(*inputs.values())[0]))}

    def expected(self, solution: Any, inputs: Inputs) -> Results:
        *arguments, dy = inputs.values()
        step, gradients = 1e-6, {}
        for name in self.of:
            x = inputs[name]
            gradient = gradients[f"d{name}"] = np.zeros(x.shape)
            for entry in np.ndindex(x.shape):
                middle = x[entry]
                x[entry] = middle + step
                above = np.vdot(solution(*arguments)[0], dy)
                x[entry] = middle - step
                gradient[entry] = (above - np.vdot(solution(*arguments)[0], dy)) / (2 * step)
                x[entry] = middle
        return gradients


def value(
    function: str, points: int, inputs: Callable[[Draw], Inputs], returns: str = "y", **options: Any
) -> Part:
    """A function that returns an array or a number, or with `returns="w m v"` a tuple of them."""

    def observe(answer: Any, /, **arguments: Any) -> Results:
        returned, names = answer(*arguments.values()), returns.split()
        return named(function, names, returned) if len(names) > 1 else {returns: returned}

    return Part(function, points, inputs, observe, **options)


def op(
    function: str,
    points: tuple[int, int],
    inputs: Callable[[Draw], Inputs],
    gradients: str,
    forward_inputs: Callable[[Draw], Inputs] | None = None,
    **options: Any,
) -> tuple[Part, Part]:
    """Forward and backward, for a function that returns (y, backward). `gradients` is, say, "q k v".

    `forward_inputs` may add inputs that are too extreme for finite differences.
    """

    def run(answer: Any, arguments: Inputs) -> tuple[Any, Any]:
        returned = answer(*arguments.values())
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise Wrong(f"{function} must return (y, backward), but returned {describe(returned)}")
        return returned[0], returned[1]

    def forward(answer: Any, /, **arguments: Any) -> Results:
        return {"y": run(answer, arguments)[0]}

    def backward(answer: Any, /, dy: Array, **arguments: Any) -> Results:
        if not callable(its_backward := run(answer, arguments)[1]):
            raise Wrong(f"{function} must return its backward function, not {describe(its_backward)}")
        return named("backward", [f"d{name}" for name in gradients.split()], its_backward(dy))

    return (
        Part(f"{function}: forward", points[0], forward_inputs or inputs, forward, **options),
        Gradients(f"{function}: backward", points[1], inputs, backward, of=gradients.split(), **options),
    )


def named(function: str, names: Sequence[str], returned: Any) -> Results:
    """Give each returned thing its name. One alone need not be in a tuple, and None may follow the last."""
    things = list(returned) if isinstance(returned, tuple | list) else [returned]
    while len(things) > len(names) and things[-1] is None:
        things.pop()
    if len(things) != len(names):
        raise Wrong(f"{function} must return ({', '.join(names)}), but returned {describe(returned)}")
    return dict(zip(names, things, strict=True))


def numbers(name: str, found: Any) -> Array:
    try:
        array = np.asarray(found.data if isinstance(found, Tensor) else found)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise Wrong(f"{name} must be a number or an array of numbers, but is {describe(found)}")
    if array.size > 100_000:
        raise Wrong(f"{name} is far too large: its shape is {array.shape}")
    return array.astype(float) if array.dtype.kind == "f" else array


def describe(thing: Any) -> str:
    if isinstance(thing, tuple | list):
        return f"a {type(thing).__name__} of {len(thing)}"
    if isinstance(thing, np.ndarray):
        return f"an array of shape {thing.shape} and dtype {thing.dtype}"
    return "None (is a `return` missing?)" if thing is None else f"of type {type(thing).__name__}"


def source_text(content: bytes, name: object) -> str:
    """Decoded as Python does it: as UTF-8, unless a `# coding:` line names another encoding."""
    with suppress(SyntaxError, ValueError, LookupError):
        if "\0" not in (text := decode_source(content)):
            return text
    raise UserError(f"{name} is not a text file that Python can read. Save it as UTF-8.")


def run_text(text: str, path: Path) -> Any:
    """A module that is not imported, since Hypothesis draws on the constants of those that are."""
    module = types.ModuleType(__name__)  # under a name that exists, which dataclasses look up
    module.__file__ = str(path)
    exec(compile(text, path, "exec"), vars(module))
    return module


def load_checks(path: Path) -> Any:
    return run_text(source_text(path.read_bytes(), path), path)
