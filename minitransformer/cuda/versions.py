"""How a fused version registers under its plain op. It runs only in dtypes for which it passed its check."""

from collections.abc import Callable
from typing import Any

import cupy

from autograd.ops import Function, Op
from minitransformer.ops.fast.versions import FastVersion

fused_versions: dict[Op, FastVersion] = {}
passed: set[tuple[Op, Any]] = set()  # (op, dtype). start_up.py fills it


def fused(op: Op, tested: str, when: Callable[..., bool]) -> Callable[[Function], Function]:
    """Whatever the kernel was not made for falls back to the plain op."""

    def fits(*args: Any, **options: Any) -> bool:
        if not ((op, (x := args[0]).dtype) in passed and x.ndim):
            return False
        for arg in (*args, *options.values()):
            if isinstance(arg, cupy.ndarray) and not (
                0 < arg.size < 2**31 and (arg.dtype == x.dtype or arg.dtype.kind in "biu")
            ):
                return False
        return when(*args, **options)

    fused_versions[op] = FastVersion(op, cupy, tested, fits)
    return fused_versions[op].register
