"""Arguments that NumPy would take without a word, and turn into a wrong result."""

import numpy as np

from autograd import Array, array_module
from autograd.arrays import is_array, on_gpu
from minitransformer.system.errors import UserError


def checked_mask(mask: Array, x: Array) -> Array:
    """The mask, on x's device."""
    mask = array_module(x).asarray(mask)
    if mask.dtype != bool or mask.ndim == 0:
        raise UserError(
            f"a mask is a boolean array, True where a position may be seen, not {mask.dtype} of shape "
            f"{mask.shape}. For an additive mask give `mask == 0`, and for ones and zeros `mask == 1`. "
            "There is no argument for an axis: softmax takes the last"
        )
    return mask


def check_dropout(rate: float, key: object) -> None:
    if not 0 <= rate < 1:
        raise UserError(f"dropout's rate must be at least 0 and below 1, not {rate}")
    if not (isinstance(key, tuple | list | None) or (is_array(key) and getattr(key, "dtype", 0) == np.bool_)):
        raise UserError(f"dropout's key is a tuple such as (seed, step), or None for no dropout, not {key!r}")


def checked_targets(logits: Array, targets: Array, smoothing: float) -> Array:
    if logits.ndim != 2 or np.shape(targets) != logits.shape[:1]:
        raise UserError(
            f"the loss takes a row for each of the targets (N,), not {logits.shape[:-1]} rows for "
            f"{np.shape(targets)}: reshape them"
        )
    if not 0 <= smoothing <= 1:
        raise UserError(f"smoothing must be from 0 to 1, not {smoothing}")
    return checked_ids(targets, logits.T)


def checked_ids(ids: Array, table: Array) -> Array:
    """The ids, on the table's device. Those on a GPU already are not read, since that would stall it."""
    ids = ids if is_array(ids) else np.asarray(ids)
    is_unread = ids.dtype.kind in "iu" and (on_gpu(ids) or ids.size == 0)
    if not (is_unread or are_host_ids(ids, table)):
        raise UserError(f"token ids must be integers from 0 to {len(table) - 1}: leave out any others")
    return array_module(table).asarray(ids)


def is_usual_loss(x: Array, table: Array, targets: Array, smoothing: float = 0.0) -> bool:
    """What the fast versions of the loss take."""
    return (
        x.ndim == table.ndim == 2
        and are_host_ids(targets, table)
        and targets.shape == x.shape[:1]
        and 0 <= smoothing <= 1
    )


def are_host_ids(ids: Array, table: Array) -> bool:
    return (
        isinstance(ids, np.ndarray)
        and ids.dtype.kind in "iu"
        and ids.size > 0
        and 0 <= ids.min() <= ids.max() < len(table)
    )
