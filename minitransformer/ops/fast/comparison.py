"""Compare an op on a device with the plain op on NumPy in float64, for the start-up check and `selftest`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autograd import Array, array_module, to_host
from autograd.arrays import is_array
from autograd.ops import Function, Op
from minitransformer import ops
from minitransformer.ops.adam import adam_update
from minitransformer.ops.dropout import keep_mask
from minitransformer.system.device import Device

# The largest error allowed, as a share of the largest value. bf16 rounds to 1 in 256, fp16 to 1 in 2,048.
TOLERANCES = {"fp32": 1e-4, "tf32": 4e-3, "fp16": 4e-3, "bf16": 3e-2}
KEY = (1, 2, 3, 4)


@functools.cache
def op_examples() -> dict[Op, list[tuple[Any, ...]]]:
    """Arguments for each op: at sizes that are whole packs of 8, and at odd ones. No two axes are alike."""
    examples: dict[Op, list[tuple[Any, ...]]] = {}
    for sizes in [(3, 2, 8, 16, 24, 320), (2, 3, 35, 33, 5, 267)]:
        for op, arguments in example_arguments(*sizes).items():
            examples.setdefault(op, []).append(arguments)
    # Logits of -99.78 and -100.22, as large as GPT-2's. In 16 bits they would be rounded, or even tie.
    large = np.array([[100, 0.11]]), np.array([[-1.0, 2], [-1, -2]]), np.array([1]), 0.1
    examples[ops.projected_cross_entropy].append(large)
    return examples


def example_arguments(b: int, h: int, t: int, s: int, d: int, wide: int) -> dict[Op, tuple[Any, ...]]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Array:
        return rng.normal(size=shape)

    def eighths(*shape: int) -> Array:
        """Sums of these are exact in every precision, so rounding cannot move one across ReLU's corner."""
        return rng.integers(-2, 3, shape) / 8

    mask = rng.random((b, 1, t, s)) < 0.7
    mask[0, 0, 0] = False
    gradient = normal(5 * wide)
    return {
        ops.linear: (normal(b, t, d), normal(d, wide), normal(wide)),
        ops.softmax: (2 * normal(b, h, t, s), mask),
        ops.log_sum_exp: (2 * normal(t, wide),),
        ops.to_heads: (normal(b, t, d), normal(d, h * s), h),
        ops.each_to_heads: (normal(b, t, d), h, *normal(3, d, h * s)),
        ops.output_logits: (normal(b, t, d), normal(wide, d)),
        ops.from_heads: (normal(b, h, t, s), normal(h * s, d)),
        ops.attention: (q_k_v := (normal(b, h, t, d), normal(b, h, s, d), normal(b, h, s, 2 * d), mask)),
        ops.attention_output: q_k_v,
        ops.repeat_heads: (normal(b, h, s, d), 2 * h),
        **dict.fromkeys([ops.gelu, ops.exact_gelu], (2 * normal(b, t, wide),)),
        ops.swiglu: (2 * normal(b, t, wide), normal(b, t, wide)),
        ops.rms_norm: (normal(b, t, wide) + 1, normal(wide)),
        ops.rotate: (normal(b, h, t, 2 * d), 3, 100.0),
        ops.feed_forward: (eighths(b, t, d), eighths(d, wide), eighths(wide), normal(wide, s), normal(s)),
        ops.dropout: (normal(b, t, wide), 0.25, KEY),
        ops.layer_norm: (normal(b, t, wide) + 1, normal(wide), normal(wide), 0.1),
        ops.add_and_norm: (normal(b, t, wide), normal(b, t, wide), normal(wide), normal(wide), 0.25, KEY),
        ops.embedding: (normal(s, wide), rng.integers(0, s, (b, t)), 1.5),
        ops.token_cross_entropy: (2 * normal(t, wide), rng.integers(0, wide, t), 0.1),
        ops.projected_cross_entropy: (
            normal(t, d),
            normal(wide + 1, d) / d**0.5,
            rng.integers(0, wide, t),
            0.1,
        ),
        adam_update: (normal(5 * wide), gradient, normal(5 * wide), gradient**2 + 1, 0.5, 3, 0.9, 0.98, 1e-3),
    }


def compare_op(
    op: Op,
    version: Function,
    arguments: Sequence[Any],
    device: Device,
    draws: Callable[..., Array] = keep_mask,
) -> float:
    """The largest gap, over the value, the extras, every gradient, and the arguments afterwards.

    `draws` is the way in which `version` makes a dropout mask. The plain op is given that mask.
    """
    there = [moved(argument, device) for argument in arguments]
    here = [_exact(rounded) if _is_float(a) else a for a, rounded in zip(arguments, there, strict=True)]
    found = _everything(version, there)
    if here[-1] is KEY:
        here[-1] = draws(here[0].shape, here[-2], KEY)
    expected = _everything(op.plain, here)
    return float(np.max([gap(*pair) for pair in zip(found, expected, strict=True)]))


def compare_product(product: Callable[..., Array], device: Device) -> float:
    """The largest gap, over products that are plain, transposed, sliced, stacked and broadcast."""
    rng = np.random.default_rng(0)
    a, b = (moved(rng.normal(size=shape), device) for shape in [(2, 3, 16, 24), (2, 3, 24, 40)])
    pairs = [
        (a[0, 0], b[0, 1]),
        (b[0, 0].T, a[1, 0].T),
        (a[0, 0, :5, :7], b[0, 0, :7, 1:4]),
        (a, b),
        (a, a.swapaxes(-1, -2)),
        (a[:1], b[:, :1]),
        (a, b[1, 2]),
    ]
    widths = [{}, {"wide": True}] if device.dtype.itemsize == 2 else [{}]
    return float(
        np.max([gap(product(x, y, **wide), _exact(x) @ _exact(y)) for x, y in pairs for wide in widths])
    )


def gap(found: Array, expected: Array) -> float:
    """NaN if anything is NaN, so compare with `<=`."""
    if found.shape != expected.shape:
        return np.inf
    return float(np.abs(_exact(found) - expected).max() / max(np.abs(expected).max(), 1e-2))


def _everything(function: Function, arguments: list[Any]) -> list[Array]:
    results = []
    if returned := function(*arguments):  # Adam returns nothing, and changes its arguments
        value, backward, *extras = returned
        values, rng = value if isinstance(value, list) else [value], np.random.default_rng(1)
        # Exact in 16 bits.
        dys = [
            array_module(y).asarray(np.asarray(rng.integers(1, 9, y.shape) / 4 - 1.125, y.dtype))
            for y in values
        ]
        dy = dys if isinstance(value, list) else dys[0]
        totals = {position: grad for position, grad in enumerate(backward(dy)) if grad is not None}
        results = [*values, *extras, *map(_exact, totals.values())]
        # A second pass must double the gradients, whoever does the adding.
        again = backward(dy, totals) if hasattr(backward, "adds_in_place") else backward(dy)
        results += [
            _exact(total) + (0 if again[n] is None else _exact(again[n])) for n, total in totals.items()
        ]
    return results + [argument for argument in arguments if _is_float(argument)]


def _is_float(argument: Any) -> bool:
    return is_array(argument) and argument.dtype.kind not in "biu"


def moved(argument: Any, device: Device) -> Any:
    """As the model passes it: floats and masks on the device, ids on the host."""
    if _is_float(argument):
        return device.xp.asarray(argument.astype(device.dtype))
    return device.xp.asarray(argument) if is_array(argument) and argument.dtype == bool else argument


def _exact(x: Array) -> Array:
    return np.asarray(to_host(x)).astype(np.float64)
