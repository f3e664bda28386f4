"""Mistakes in a subclass, or in the ids given to a model, that would otherwise pass with no error."""

import dataclasses
import difflib
import hashlib
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, TypeVar

import numpy as np

from autograd import Array, Module
from minitransformer.model.config import Config
from minitransformer.model.symbols import NO_TOKEN
from minitransformer.ops.fast.fingerprint import syntax_of
from minitransformer.system.errors import UserError

Class = TypeVar("Class", bound=type)

# Each family's `fingerprint` as it was tested. tests/model/test_one_path.py says when one is out of date.
TESTED = {
    "Transformer": "7ba8fe11", "DecoderOnly": "3730d551", "EncoderOnly": "1913cc50",
    "GPT2": "de0c3d67", "T5": "7a1c45eb", "Llama": "8e5adfca", "Bert": "1f5f6551",
}  # fmt: skip

_MEANT = {"project": "queries_keys_values", "validation": "validate"}


def valid_ids(ids: Array, config: Config) -> Array:
    """The ids, checked. Padding that is no token gets the first row, which no real token attends to."""
    if config.symbols.pad == NO_TOKEN and isinstance(ids, np.ndarray):
        ids = np.where(ids == NO_TOKEN, 0, ids)
    size = config.vocab_size
    if not (
        isinstance(ids, np.ndarray) and ids.ndim == 2 and ids.size and 0 <= ids.min() <= ids.max() < size
    ):
        raise UserError(f"token ids must be a NumPy array (batch, length) of 0 to {size - 1}")
    return ids


def made_up_ids(rng: np.random.Generator, config: Config, *shape: int) -> Array:
    """For a check: tokens that are neither padding nor among our symbols."""
    return rng.choice(np.setdiff1d(np.arange(4, config.vocab_size), [config.symbols.pad]), shape)


def require_positions(count: int, config: Config) -> None:
    if count > config.max_positions:
        raise UserError(f"{count} tokens are more than max_positions={config.max_positions}: raise it")


def rotates(attention: Any) -> bool:
    """Rotary positions are the work of this class's `__call__`, or of the one that it calls in turn."""
    return bool({"rotate", "rotate_heads", "super"} & _names(_code(attention.__call__)))


def require_rotation(attention: type) -> None:
    if not rotates(attention):
        raise UserError(
            f"{attention.__name__} does not rotate its queries and keys, so the model would know no order: "
            "call ops.rotate in its __call__, or set positions=sinusoidal"
        )


def require_no_padding(source: Array, config: Config) -> None:
    if (source == config.symbols.pad).any():
        raise UserError(
            "a language model's source cannot be padded: put prompts of different lengths in the target, "
            "and leave them out of the loss with log_probabilities(mask=)"
        )


class CheckedModel(Module):
    """A part under a wrong name, or one that is set too late, would seem to make no difference."""

    Config: Any = Config

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__dataclass_fields__" not in vars(cls.Config):  # or its new settings would be ignored
            dataclasses.dataclass(frozen=True)(cls.Config)
        refuse_misnamed_methods(cls)
        parts = _parts(cls)
        builders = [vars(part).get("__init__") for kind in parts.values() for part in kind.__mro__]
        used = {name for code in map(_code, [*_methods(cls.__mro__), *builders]) for name in _names(code)}
        known = [
            name for kind in cls.__mro__[::-1] for name in inspect.get_annotations(kind) if name in parts
        ]
        for name in parts.keys() - used - {*known}:
            raise UserError(f"{cls.__name__}.{name} is no part of the model: use {', '.join(known)}")

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, type) and "decoder" in vars(self) and name in _parts(type(self)):
            raise UserError(f"the layers are built already, so {name} is too late: make it a class attribute")
        super().__setattr__(name, value)


def catches_misnamed_methods(base: Class) -> Class:
    def check(cls: type) -> None:
        super(base, cls).__init_subclass__()  # type: ignore[arg-type]
        refuse_misnamed_methods(cls)
        own = [name for name, value in vars(cls).items() if callable(value)]
        if hasattr(cls, "attend") and own and not any(hasattr(super(cls, cls), name) for name in own):
            raise TypeError(f"nothing would call {cls.__name__}.{own[0]}: override attend")

    base.__init_subclass__ = classmethod(check)  # type: ignore[assignment]
    return base


def refuse_misnamed_methods(cls: type) -> None:
    """A new method that the class never calls, under a name like one that it inherits, is a slip."""
    inherited = {name for parent in cls.__mro__[1:] for name in vars(parent)}
    called = {name for code in map(_code, _methods(cls.__mro__)) for name in _names(code)}
    own = {name for name, value in vars(cls).items() if inspect.isfunction(value)}
    for name in own - inherited - called:
        for meant in difflib.get_close_matches(_MEANT.get(name, name), inherited, n=1, cutoff=0.8):
            raise TypeError(f"nothing would call {cls.__name__}.{name}: override {meant}")


def is_tested(model: Module) -> bool:
    """Is its code that of a family that the tests cover? Then it is spared the slow sanity checks."""
    return fingerprint(model) in TESTED.values()


def fingerprint(model: Module) -> str:
    """A hash of the methods of the model and of all its layers."""
    classes = {kind for module in _modules(model) for kind in type(module).__mro__} - {*CheckedModel.__mro__}
    methods = sorted(syntax_of(code)[0] for code in map(_code, _methods(classes)) if code)
    return hashlib.sha256(" ".join(methods).encode()).hexdigest()[:8]


def _parts(model: type) -> dict[str, type]:
    members = inspect.getmembers(model, inspect.isclass)
    return {name: kind for name, kind in members if issubclass(kind, Module)}


def _modules(model: Module) -> list[Module]:
    found = [model]
    for module in found:
        for value in vars(module).values():
            items = value if isinstance(value, list) else [value]
            found += [item for item in items if isinstance(item, Module) and item not in found]
    return found


def _methods(classes: Iterable[type]) -> Iterator[Any]:
    return (value for kind in classes for value in vars(kind).values() if inspect.isfunction(value))


def _code(function: Any) -> CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None)


def _names(code: Any) -> set[str]:
    """The attributes that it may use, in its inner functions too."""
    if not isinstance(code, CodeType):
        return {code} if isinstance(code, str) else set()
    return {*code.co_names}.union(*map(_names, code.co_consts))
