"""Any optimiser's attributes as JSON and named arrays, and back. Nothing is pickled."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autograd import Array, Module, Parameter, Tensor
from autograd.arrays import is_array
from minitransformer.model import Model
from minitransformer.model.weights import Weights
from minitransformer.system.errors import UserError
from minitransformer.training.optimiser import Optimiser

Packed = list[Any]  # [the kind of value, its content]
_NUMBERS = bool | int | float | str | None


class OptimiserState:
    """A new optimiser for a model's parameters, but not the frozen ones."""

    def __init__(self, make: Callable[[list[Parameter]], Any], model: Model) -> None:
        self.weights, self._xp = model.weights, model.device.xp
        self.trained = list(self.weights.trained)
        self._attributes = {name: set(vars(parameter)) for name, parameter in self.weights.items()}
        self.optimiser = make([self.weights[name] for name in self.trained])
        self._name = type(self.optimiser).__name__
        self.description = _describe(self.optimiser)  # a run resumes only with an equal description

    def pack(self) -> tuple[Packed, dict[str, Array]]:
        """The arrays are the optimiser's own, not copies."""
        arrays: dict[str, Array] = {}
        ids = set(map(id, self.weights.values()))
        for name, parameter in self.weights.items():
            for attribute in vars(parameter).keys() - self._attributes[name]:
                raise self.refusal(f"{name}.{attribute}, which is on a parameter")

        def pack(x: Any, path: str) -> Packed:
            if type(x) is int and x in ids:
                raise self.refusal(f"{path}, which has an id(), where the parameter itself would do")
            if isinstance(x, np.generic):
                return ["numpy", [x.dtype.name, x.item()]]
            if isinstance(x, _NUMBERS):
                return ["number", x]
            if isinstance(x, Parameter) and x.owner is self.weights:
                return ["parameter", x.name]
            if isinstance(x, Tensor):
                return ["tensor", pack(x.data, path)]
            if is_array(x):
                arrays[path := path + "+" * (path in arrays)] = x
                return ["array", [path, x.shape, x.dtype.name]]
            if type(x) in (list, tuple):
                return [type(x).__name__, [pack(item, f"{path}_{n}") for n, item in enumerate(x)]]
            if isinstance(x, dict):
                pairs = enumerate(x.items())
                return ["dict", [[pack(key, path), pack(item, f"{path}_{n}")] for n, (key, item) in pairs]]
            if isinstance(x, np.random.Generator):
                return ["generator", pack(x.bit_generator.state, path)]
            if x is self.optimiser or isinstance(x, Optimiser):
                return ["optimiser", {name: pack(item, f"{path}_{name}") for name, item in vars(x).items()}]
            if callable(x) or isinstance(x, Module | Weights):
                return ["kept", None]
            raise self.refusal(f"{path}, which is a {type(x).__name__}")

        return pack(self.optimiser, self._name.lower()), arrays

    def restore(self, packed: Packed, arrays: Mapping[str, Array]) -> None:
        """Into the arrays and containers that exist, so that views stay views. A missing array is zeros."""

        def restore(packed: Packed, new: Any = None) -> Any:
            match packed:
                case ["number", value]:
                    return value
                case ["numpy", [dtype, value]]:
                    return np.dtype(dtype).type(value)
                case ["parameter", name]:
                    return self.weights[name]
                case ["tensor", data]:
                    return Tensor(restore(data, getattr(new, "data", None)))
                case ["array", [path, shape, dtype]]:
                    if not (is_array(new) and (new.shape, new.dtype) == (tuple(shape), dtype)):
                        new = self._xp.zeros(shape, dtype)
                    if isinstance(stored := arrays.get(path), dict):
                        self.weights.assign(stored, new)
                    elif stored is not None:
                        new[...] = stored if isinstance(new, np.ndarray) else self._xp.asarray(stored)
                case ["list" | "tuple" as kind, items]:
                    old = dict(enumerate(new)) if isinstance(new, list | tuple) else {}
                    values = [restore(item, old.get(n)) for n, item in enumerate(items)]
                    return values if kind == "list" else tuple(values)
                case ["dict", pairs]:
                    new = new if isinstance(new, dict) else {}
                    old = {restore(key): item for key, item in pairs}
                    found = {key: restore(item, new.get(key)) for key, item in old.items()}
                    new.clear()
                    new.update(found)
                case ["generator", state]:
                    new = new or np.random.default_rng()
                    new.bit_generator.state = restore(state)
                case ["optimiser", attributes]:
                    vars(new).update(
                        {name: restore(x, getattr(new, name, None)) for name, x in attributes.items()}
                    )
            return new

        restore(packed, self.optimiser)

    def refusal(self, what: str) -> UserError:
        return UserError(
            f"a checkpoint cannot hold {what}: keep the state in {self._name}'s own attributes, "
            "as numbers, arrays and optimisers, or lists, tuples and dicts of those"
        )


def _describe(optimiser: Any) -> str:
    """The optimiser's class and constants, as text."""

    def is_number(x: Any) -> bool:
        return all(map(is_number, x)) if isinstance(x, tuple) else isinstance(x, _NUMBERS)

    shown = {key: x for key, x in vars(optimiser).items() if is_number(x) or isinstance(x, Optimiser)}
    parts = (f"{key}={repr(x) if is_number(x) else _describe(x)}" for key, x in shown.items())
    return f"{type(optimiser).__name__}({', '.join(parts)})"
