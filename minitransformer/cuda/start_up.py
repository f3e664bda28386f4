"""Before a kernel or the cuBLAS wrapper is used, it must match its plain op on the user's own card."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from autograd import arrays, replace_matmul
from autograd.ops import is_plain_only
from minitransformer.cuda.dropout import hashed_mask
from minitransformer.cuda.products import TESTED_PRODUCT, product
from minitransformer.cuda.versions import fused_versions, passed
from minitransformer.ops.adam import adam_update
from minitransformer.ops.fast.comparison import TOLERANCES, compare_op, compare_product, op_examples
from minitransformer.ops.fast.fingerprint import Fingerprint
from minitransformer.ops.fast.versions import is_users_product, our_products
from minitransformer.system.device import Device
from minitransformer.system.errors import UserError, gist

log = logging.getLogger(__name__)

# (name, precision) -> None if it passed, or else what went wrong.
verdicts: dict[tuple[str, str], str | None] = {}
_use_tf32 = False


def start(device: Device) -> None:
    """Check whatever has not been checked in this precision, and switch on what passes."""
    global _use_tf32
    if device.dtype == np.float32:  # an array cannot say whether it is tf32, so the whole process shares this
        _use_tf32 = device.precision == "tf32"
    if not is_users_product("cupy"):
        _choose_product(device)

    for op, version in () if is_plain_only() else fused_versions.items():
        if version.obstacle():  # it would fail its check, through no fault of the card's
            continue
        where = device._replace(dtype=np.dtype("float32")) if op is adam_update else device
        gap = functools.partial(_worst_gap, op, version.function, where)
        if _passes(f"the kernel {op.name}", device, gap):
            passed.add((op, where.dtype))
        else:
            passed.discard((op, where.dtype))


def _choose_product(device: Device) -> None:
    """The wrapper is a fast version of `plain_product`, so it too gives way to an edit."""
    wrapper = functools.partial(product, tf32=_use_tf32)
    _passes("the cuBLAS wrapper", device, functools.partial(compare_product, wrapper, device))
    sound = not any(fault for (name, _), fault in verdicts.items() if name == "the cuBLAS wrapper")
    if edited := Fingerprint(arrays.plain_product).hash != TESTED_PRODUCT:
        log.warning("matmul is running without its fast version, since its code has changed")
    our_products["cupy"] = wrapper if sound and not edited else None
    replace_matmul("cupy", our_products["cupy"])


def _worst_gap(op: Any, version: Callable[..., Any], device: Device) -> float:
    return float(
        np.max([compare_op(op, version, arguments, device, hashed_mask) for arguments in op_examples()[op]])
    )


def _passes(name: str, device: Device, gap: Callable[[], float]) -> bool:
    if (name, device.precision) not in verdicts:
        try:
            found = gap()
            fault = None if found <= TOLERANCES[device.precision] else f"its results are off by {found:.2g}"
        except Exception as error:  # a failure to build or to launch, of whatever kind
            fault = gist(error)
            _require_living_card(name, fault)
        verdicts[name, device.precision] = fault
        if fault:
            log.warning(
                f"{name} fails in {device.precision} on this card ({fault}), so the slower plain op takes "
                "its place. Please report this, with the output of `minitransformer selftest --device cuda`"
            )
    return verdicts[name, device.precision] is None


def _require_living_card(name: str, fault: str) -> None:
    """After a stray address, CUDA refuses all further work from this process."""
    try:
        cupy.cuda.Device().synchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        raise UserError(f"{name} crashed on this card ({fault}): run again with --plain-ops") from None
