"""Parameters: their first values, their names, and the flat buffers that gather them."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autograd import Array, Module, Parameter, array_module, to_host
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

    def table(self, rows: int, columns: int, std: float) -> Parameter:
        """Its rows are looked up, as an embedding's are. So to an optimiser it is no linear map."""
        table = self.normal(rows, columns, std=std)
        table.is_table = True
        return table

    def zeros(self, *shape: int) -> Parameter:
        return self._make(shape, np.zeros)

    def ones(self, *shape: int) -> Parameter:
        return self._make(shape, np.ones)

    def _make(self, shape: tuple[int, ...], draw: Callable[[Any], Array]) -> Parameter:
        require_memory(4 * math.prod(shape), f"a parameter of shape {shape}")
        if self.shapes_only:  # every entry is the same number in memory
            return Parameter(as_strided(np.zeros(1, self.dtype), shape, [0] * len(shape)))
        return Parameter(draw(shape).astype(self.dtype))


class ShortNames(Module):
    """A module whose own attributes are left out of its parameters' names, unless two would then clash.

    The path                                          is named
    encoder.layers.0.self_attention.function.w_q      encoder.0.self_attention.w_q
    encoder.layers.0.self_attention.norm.gain         encoder.0.self_attention.gain
    """

    def named_parameters(self) -> dict[str, Parameter]:
        named: dict[str, Parameter] = {}
        for path, parameter in super().named_parameters().items():
            short = path.split(".", 1)[-1]
            named[path if short in named else short] = parameter
        return named


class Weights(Mapping[str, Parameter]):
    """All parameters by name. The `trained` ones are gathered into `data` and `grad`, so that an all-reduce
    or an optimiser needs one array. A `frozen` one has an array of its own, and no gradient.

    In 16 bits, most of an optimiser's steps would be rounded away. So `data` stays float32, and ops get a
    16-bit `working` copy of it.
    """

    only_borrows_parameters = True  # so that a model does not find its replaced ones in here
    for_each: Callable[..., Any] = map  # over blocks of the buffers. In training, this uses all cores

    def __init__(self, named: Mapping[str, Parameter], dtype: Any = np.float32, device: Device = CPU) -> None:
        self._named, self._device = dict(named), device
        self.trained = {name: x for name, x in named.items() if x.requires_grad}
        self.frozen = {name: x for name, x in named.items() if not x.requires_grad}
        xp, size, is_narrow = (
            device.xp,
            sum(x.size for x in self.trained.values()),
            device.dtype.itemsize == 2,
        )
        self.data, self.grad = xp.zeros(size, dtype), xp.zeros(size, dtype)
        self.working = xp.zeros(size, device.dtype) if is_narrow else None
        data, grad = self.views(self.data), self.views(self.grad)
        working = {} if self.working is None else self.views(self.working)
        for name, x in named.items():
            x.name = name
            if x.requires_grad:
                x.move_to(self, data[name], grad[name], working.get(name))
            else:
                narrow = xp.empty(x.shape, device.dtype) if is_narrow else None
                x.move_to(None, xp.empty(x.shape, dtype), None, narrow)

    def holds(self, parameters: list[Any]) -> bool:
        """Are the buffers those of exactly the trainable ones among these, in this order?"""
        pairs = itertools.zip_longest([x for x in parameters if x.requires_grad], self.trained.values())
        return all(given is ours and given.owner is self for given, ours in pairs)

    def views(self, flat: Array) -> dict[str, Array]:
        """Cut any buffer that is laid out like `data` into named arrays."""
        return dict(zip(self.trained, cut(flat, list(self.trained.values())), strict=True))

    def on_host(self, flat: Array | None = None) -> dict[str, Array]:
        """All weights, or else a buffer that is laid out like `data`, as named NumPy arrays."""
        if flat is not None:
            return self.views(to_host(flat))
        return self.on_host(self.data) | {name: to_host(x.data) for name, x in self.frozen.items()}

    def assign(self, arrays: Mapping[str, Array], flat: Array | None = None) -> None:
        """Fill all weights, or else a buffer that is laid out like `data`, from named arrays."""
        places = {name: x.data for name, x in self.items()} if flat is None else self.views(flat)
        for name in sorted(places.keys() | arrays.keys()):
            wanted, given = (side[name].shape if name in side else "nothing" for side in (places, arrays))
            if wanted != given:
                raise UserError(f"the model asks for {wanted} as {name}, but the weights hold {given}")
        for name, place in places.items():
            array = arrays[name].data if isinstance(arrays[name], Parameter) else arrays[name]
            place[...] = array_module(place).asarray(array)
        self.mark_changed()
        for name in self.frozen.keys() & places.keys():
            self[name].mark_changed()

    def mark_changed(self) -> None:
        """Call this after writing to `data`, for the working copy, and so that older graphs refuse to run."""
        self.renew_working_copy()
        for parameter in self.trained.values():
            parameter.version += 1

    def renew_working_copy(self) -> None:
        if self.working is not None:
            self.working[...] = self.data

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
