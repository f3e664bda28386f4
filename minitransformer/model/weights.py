"""A model's weights: their names, shapes and first values, and the flat buffers that hold them."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from autograd import Array, Tensor, array_module, to_host
from minitransformer.model.config import Config
from minitransformer.model.devices import CPU, Device
from minitransformer.system.errors import UserError


class Spec(NamedTuple):
    shape: tuple[int, ...]
    distribution: str  # "constant", "normal" or "uniform"
    scale: float  # the constant, the standard deviation or the bound


def layout(config: Config) -> dict[str, Spec]:
    """Every weight of the model, in the order of the flat buffer."""
    width, d_ff = config.d_model, config.d_ff
    keys, values = config.heads * config.d_k, config.heads * config.d_v

    def glorot(rows: int, columns: int, fan_out: int | None = None) -> Spec:
        return Spec((rows, columns), "uniform", math.sqrt(6 / (rows + (fan_out or columns))))

    together = 2 * keys + values  # Q, K and V start as if they were one matrix
    attention = {
        "w_q": glorot(width, keys, together),
        "w_k": glorot(width, keys, together),
        "w_v": glorot(width, values, together),
        "w_o": glorot(values, width),
    }
    feed_forward = {
        "w1": glorot(width, d_ff),
        "b1": Spec((d_ff,), "constant", 0),
        "w2": glorot(d_ff, width),
        "b2": Spec((width,), "constant", 0),
    }
    norm = {"gain": Spec((width,), "constant", 1), "bias": Spec((width,), "constant", 0)}
    stacks = {
        "encoder": {"self_attention": attention, "feed_forward": feed_forward},
        "decoder": {"self_attention": attention, "cross_attention": attention, "feed_forward": feed_forward},
    }

    specs = {"embedding": Spec((config.vocab_size, width), "normal", width**-0.5)}
    if config.positions == "learned":
        specs["positions"] = Spec((config.max_positions, width), "normal", 0.5**0.5)  # a sinusoid's size
    for stack, sublayers in stacks.items():
        for layer in range(config.layers):
            for sublayer, own in sublayers.items():
                specs |= {f"{stack}.{layer}.{sublayer}.{name}": spec for name, spec in (own | norm).items()}
        if config.norm == "pre":
            specs |= {f"{stack}.{name}": spec for name, spec in norm.items()}
    return specs


def count_parameters(config: Config) -> int:
    """Counted from one layer and two, so that even an absurd depth is answered at once."""
    one, two = (
        sum(math.prod(spec.shape) for spec in layout(dataclasses.replace(config, layers=layers)).values())
        for layers in (1, 2)
    )
    return one + (config.layers - 1) * (two - one)


class Parameter(Tensor):
    """A tensor whose data and gradient are views of flat buffers. Assigning to either writes through."""

    def __init__(self, data: Array, grad: Array, master: Array | None = None) -> None:
        self._data, self._grad, self._master = data, grad, master  # 16-bit data has a float32 master
        self.requires_grad, self.node = True, None

    @property
    def data(self) -> Array:
        return self._data

    @data.setter
    def data(self, value: Array) -> None:
        self._write(..., value)

    @property
    def grad(self) -> Array:
        return self._grad

    @grad.setter
    def grad(self, value: Array | None) -> None:
        self._grad[...] = 0 if value is None else value

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        self._write(index, value.data if isinstance(value, Tensor) else value)

    def _write(self, index: Any, value: Any) -> None:
        value = array_module(self._data).asarray(value, self._grad.dtype)
        self._data[index] = value
        if self._master is not None:
            self._master[index] = value
        self.version += 1

    def snapshot(self) -> Array:
        return self._data  # too large to copy at every use, so changes are counted instead


class Weights(Mapping[str, Parameter]):
    """Parameters by name. `data` and `grad` hold them all, so the optimiser works on one array.

    In 16 bits, most of Adam's steps would be rounded away. So `data` stays float32, and the parameters view
    a 16-bit `working` copy of it.
    """

    def __init__(self, config: Config, dtype: Any = np.float32, device: Device = CPU) -> None:
        self.specs = layout(config)
        self.data = device.xp.zeros(count_parameters(config), dtype)
        self.grad = device.xp.zeros(self.data.shape, dtype)
        narrow = device.dtype.itemsize == 2
        self.working = device.xp.zeros(self.data.shape, device.dtype) if narrow else self.data
        working, grad, master = map(self.views, (self.working, self.grad, self.data))
        self._parameters = {
            name: Parameter(working[name], grad[name], master[name] if narrow else None)
            for name in self.specs
        }

    def initialise(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        for name, (shape, distribution, scale) in self.specs.items():
            if distribution == "normal":
                self[name].data = rng.normal(0, scale, shape)
            elif distribution == "uniform":
                self[name].data = rng.uniform(-scale, scale, shape)
            else:
                self[name].data = scale

    def views(self, flat: Array) -> dict[str, Array]:
        """Cut any buffer that is laid out like `data` into named arrays."""
        views, start = {}, 0
        for name, spec in self.specs.items():
            stop = start + math.prod(spec.shape)
            views[name], start = flat[start:stop].reshape(spec.shape), stop
        return views

    def on_host(self, flat: Array | None = None) -> dict[str, Array]:
        """`data`, or another buffer that is laid out like it, as named NumPy arrays."""
        return self.views(to_host(self.data if flat is None else flat))

    def assign(self, arrays: Mapping[str, Array], flat: Array | None = None) -> None:
        """Fill `data`, or another buffer that is laid out like it, from named arrays."""
        for name in sorted(self.keys() | arrays.keys()):
            wanted, given = (side[name].shape if name in side else "nothing" for side in (self, arrays))
            if wanted != given:
                raise UserError(f"the settings ask for {wanted} as {name}, but the weights hold {given}")
        for name, view in self.views(self.data if flat is None else flat).items():
            view[...] = array_module(view).asarray(arrays[name])
        self.mark_changed()

    def mark_changed(self) -> None:
        """Call this after writing to `data`, for the working copy, and so that older graphs refuse to run."""
        if self.working is not self.data:
            self.working[...] = self.data
        for parameter in self.values():
            parameter.version += 1

    def __getitem__(self, name: str) -> Parameter:
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)
