"""Parameters' first values, and the flat buffers that gather them."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autograd import Array, Parameter, array_module, to_host
from minitransformer.system.device import CPU, Device
from minitransformer.system.errors import UserError
from minitransformer.system.machine import require_memory


class Init:
    """Makes parameters from one stream of random numbers, so that the seed decides them all."""

    def __init__(self, seed: int, dtype: Any = np.float32, shapes_only: bool = False) -> None:
        self.rng, self.dtype, self.shapes_only = np.random.default_rng(seed), dtype, shapes_only

    def glorot(self, rows: int, columns: int, fan_out: int | None = None) -> Parameter:
        """Keeps the variance about level, forward and backward (Glorot and Bengio, 2010)."""
        bound = math.sqrt(6 / (rows + (fan_out or columns)))
        return self._make((rows, columns), lambda shape: self.rng.uniform(-bound, bound, shape))

    def normal(self, *shape: int, std: float) -> Parameter:
        return self._make(shape, lambda shape: self.rng.normal(0, std, shape))

    def zeros(self, *shape: int) -> Parameter:
        return self._make(shape, np.zeros)

    def ones(self, *shape: int) -> Parameter:
        return self._make(shape, np.ones)

    def _make(self, shape: tuple[int, ...], draw: Callable[[Any], Array]) -> Parameter:
        require_memory(4 * math.prod(shape), f"a parameter of shape {shape}")
        if self.shapes_only:  # every entry is the same number in memory
            return Parameter(as_strided(np.zeros(1, self.dtype), shape, [0] * len(shape)))
        return Parameter(draw(shape).astype(self.dtype))


class Weights(Mapping[str, Parameter]):
    """Gathers parameters into `data` and `grad`, so that an all-reduce or an optimiser needs one array.

    In 16 bits, most of an optimiser's steps would be rounded away. So `data` stays float32, and ops get a
    16-bit `working` copy of it.
    """

    only_borrows_parameters = True  # so that a model does not find its replaced ones in here
    for_each: Callable[..., Any] = map  # over blocks of the buffers. In training, this uses all cores

    def __init__(self, named: Mapping[str, Parameter], dtype: Any = np.float32, device: Device = CPU) -> None:
        self._named, self._device = dict(named), device
        size = sum(parameter.size for parameter in named.values())
        self.data, self.grad = device.xp.zeros(size, dtype), device.xp.zeros(size, dtype)
        self.working = device.xp.zeros(size, device.dtype) if device.dtype.itemsize == 2 else None
        data, grad = self.views(self.data), self.views(self.grad)
        working = {} if self.working is None else self.views(self.working)
        for name, parameter in named.items():
            parameter.name = name
            parameter.move_to(self, data[name], grad[name], working.get(name))

    def holds(self, parameters: list[Any]) -> bool:
        """Exactly these, in this order."""
        pairs = itertools.zip_longest(parameters, self._named.values())
        return all(given is ours and given.owner is self for given, ours in pairs)

    def views(self, flat: Array) -> dict[str, Array]:
        """Cut any buffer that is laid out like `data` into named arrays."""
        return dict(zip(self._named, cut(flat, list(self._named.values())), strict=True))

    def on_host(self, flat: Array | None = None) -> dict[str, Array]:
        """`data`, or another buffer that is laid out like it, as named NumPy arrays."""
        return self.views(to_host(self.data if flat is None else flat))

    def assign(self, arrays: Mapping[str, Array], flat: Array | None = None) -> None:
        """Fill `data`, or another buffer that is laid out like it, from named arrays."""
        for name in sorted(self.keys() | arrays.keys()):
            wanted, given = (side[name].shape if name in side else "nothing" for side in (self, arrays))
            if wanted != given:
                raise UserError(f"the model asks for {wanted} as {name}, but the weights hold {given}")
        for name, view in self.views(self.data if flat is None else flat).items():
            array = arrays[name].data if isinstance(arrays[name], Parameter) else arrays[name]
            view[...] = array_module(view).asarray(array)
        self.mark_changed()

    def mark_changed(self) -> None:
        """Call this after writing to `data`, for the working copy, and so that older graphs refuse to run."""
        if self.working is not None:
            self.working[...] = self.data
        for parameter in self._named.values():
            parameter.version += 1

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self._named, self.data.dtype, self._device)  # a copy of a view is no longer a view

    def __getitem__(self, name: str) -> Parameter:
        return self._named[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __len__(self) -> int:
        return len(self._named)


def cut(flat: Array, tensors: list[Any]) -> list[Array]:
    """Views of a flat buffer, one after another, in the shapes of these tensors."""
    stops = itertools.accumulate(tensor.size for tensor in tensors)
    return [flat[stop - x.size : stop].reshape(x.shape) for x, stop in zip(tensors, stops, strict=True)]
