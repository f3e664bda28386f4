"""What every optimiser shares."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from autograd import Array, Tensor
from autograd.arrays import on_gpu
from minitransformer.model.weights import Weights


class Optimiser:
    """A subclass writes `step`. Its attributes are its state, and checkpoints save them all."""

    def __init__(self, parameters: Iterable[Tensor] | Mapping[str, Tensor]) -> None:
        given = list(parameters.values() if isinstance(parameters, Mapping) else parameters)
        if not given or not all(isinstance(x, Tensor) and x.node is None for x in given):
            raise TypeError("an optimiser takes model.parameters(), or a list of tensors that no op has made")
        if narrow := [x.data.dtype for x in given if x.data.dtype.itemsize < 4]:
            raise TypeError(f"in {narrow[0]}, small steps are rounded away: keep the weights in float32")
        self.parameters: list[Any] = list(dict.fromkeys(given))
        for name, x in parameters.items() if isinstance(parameters, Mapping) else ():
            x.name = x.name or name

    def step(self, rate: float) -> None:
        """Move each parameter's `data`, by its `grad`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method step(self, rate)")

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def flat_weights(self) -> Weights | None:
        """If the parameters are all that one model trains, a step can work on one array."""
        owner = getattr(self.parameters[0], "owner", None)
        is_whole = owner and owner.holds(self.parameters) and all(x.requires_grad for x in self.parameters)
        return owner if is_whole else None

    def for_each(self, function: Callable[[Any], object], items: Sequence[Any]) -> None:
        """In training, all cores share the items."""
        owner = getattr(self.parameters[0], "owner", None)
        list((owner.for_each if owner else map)(function, items))


def is_decayed(x: Tensor) -> bool:
    """A matrix or a table is. A bias or a gain is not, even one that is shaped to broadcast."""
    return x.ndim > 1 and x.shape[-2] > 1 and not x.name.endswith(("bias", "gain"))


def mark_changed(tensors: Sequence[Any]) -> None:
    """After a write into their arrays. A model's 16-bit copy is renewed all at once, in one launch."""
    owners = {}
    for x in [x for x in tensors if x.is_parameter]:
        if x.owner is None:
            x.mark_changed()
        else:
            x.version += 1
            owners[id(x.owner)] = x.owner
    for owner in owners.values():
        owner.renew_working_copy()


def block_size(x: Array) -> int:
    """On a CPU, few enough values for the cache. On a GPU, so many that there are few launches."""
    return 1 << 26 if on_gpu(x) else 1 << 16


def blocks(x: Array) -> list[Any]:
    """Slices of x's rows."""
    size = block_size(x)
    if x.size <= size:
        return [...]
    rows = max(1, size * len(x) // x.size)
    return [slice(start, start + rows) for start in range(0, len(x), rows)]
