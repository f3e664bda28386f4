"""Compare results, and tell a student how theirs differ."""

import textwrap
from typing import Any

import numpy as np

from autograd import Array
from marking.parts import Inputs, Part, Results

RELATIVE_TOLERANCE = 1e-5


def differing(part: Part, found: Results, expected: Results) -> list[str]:
    """The names of the results that are not as expected."""
    return [
        name
        for name, wanted in expected.items()
        if name not in found or found[name].shape != wanted.shape or _wrong(part, found[name], wanted).any()
    ]


def _wrong(part: Part, found: Array, expected: Array) -> Array:
    found, expected = found.astype(float), expected.astype(float)
    with np.errstate(all="ignore"):
        close = abs(found - expected) - RELATIVE_TOLERANCE * abs(expected) <= part.absolute_tolerance
    return ~(close | (found == expected) | (np.isnan(found) & np.isnan(expected)))


def difference(part: Part, name: str, found: Array | None, expected: Array) -> str:
    if found is None:
        return f"It gave no {name}."
    if found.shape != expected.shape:
        return f"{name} should have shape {expected.shape}, but has shape {found.shape}."
    entry = tuple(np.argwhere(np.atleast_1d(_wrong(part, found, expected)))[0].tolist())[: found.ndim]
    place = name + (str(list(entry)) if entry else "")
    return f"{place} should be {_number(expected[entry])}, but is {_number(found[entry])}."


def general_hint(name: str, found: Array | None, expected: Array) -> str:
    """What can be said with no knowledge of the exercise."""
    if found is None or found.dtype.kind != "f":
        return ""
    if found.shape != expected.shape:
        return f"Is {name} transposed?" if found.shape == expected.shape[::-1] else ""
    if np.isfinite(expected).all() and not np.isfinite(found).all():
        return "NaN or infinity comes from exp of a large number, log(0), 0 / 0, inf - inf or 0 * inf."
    sizable = abs(expected.astype(float)) > 1e-4
    ratios = found[sizable] / expected[sizable]
    if len(set(expected[sizable].tolist())) > 1 and np.ptp(ratios) < 1e-5 and abs(ratios[0] - 1) > 1e-4:
        return f"On the largest failing input, all of {name} is {ratios[0]:.4g} times what it should be."
    return ""


def listing(title: str, things: Inputs | Results) -> str:
    lines = [
        f"{name} = " + _shown(thing).replace("\n", "\n" + " " * (len(name) + 3))
        for name, thing in things.items()
    ]
    return f"{title}:\n" + textwrap.indent("\n".join(lines), "    ")


def _shown(thing: Any) -> str:
    if isinstance(thing, np.ndarray):
        text = np.array2string(thing, 90, separator=", ", threshold=200, formatter={"float_kind": _number})
        return text.replace("\n\n", "\n")
    if isinstance(thing, dict):
        return "{" + listing("", thing)[1:] + "\n}"
    if isinstance(thing, list | tuple) and any(isinstance(item, np.ndarray | tuple) for item in thing):
        inside = ",\n".join(map(_shown, thing)).replace("\n", "\n ")
        return f"[{inside}]" if isinstance(thing, list) else f"({inside})"
    return repr(thing)


def _number(number: Any) -> str:
    return format(round(float(number), 12) + 0, ".7g") if isinstance(number, float) else str(number)


def printable(text: str) -> str:
    """A student's text must not move the cursor of the instructor's terminal, or fail to encode."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)
