"""A package's names, imported on first use."""

import importlib
from collections.abc import Callable
from typing import Any


def on_first_use(package: str, **homes: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. `homes` has the module of each name, within minitransformer.

    So `--help` answers at once, and the core can be imported with only NumPy and msgspec installed.
    """

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"minitransformer.{homes[name]}"), name)

    return find
