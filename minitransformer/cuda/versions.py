"""How a fused version registers under its plain op. It runs only in dtypes for which it passed its check."""

from collections.abc import Callable
from typing import Any

import cupy

from autograd.ops import Function, Op

LABEL = "cuda"

fused_versions: dict[Op, Function] = {}
passed: set[tuple[Op, Any]] = set()  # (op, dtype). checks.py fills it


def fused(op: Op, when: Callable[..., bool] | None = None) -> Callable[[Function], Function]:
    """Whatever the kernel was not made for falls back to the plain op."""

    def applies(*args: Any, **options: Any) -> bool:
        if not (args and isinstance(x := args[0], cupy.ndarray) and (op, x.dtype) in passed and x.ndim):
            return False
        arrays = [arg for arg in (*args, *options.values()) if isinstance(arg, cupy.ndarray)]
        return all(
            0 < array.size < 2**31 and (array.dtype == x.dtype or array.dtype.kind in "biu")
            for array in arrays
        ) and (when is None or when(*args, **options))

    def register(function: Function) -> Function:
        fused_versions[op] = function
        return op.register(LABEL, applies)(function)

    return register
