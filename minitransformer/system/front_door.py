"""A package's names, imported on first use."""

import importlib
from collections.abc import Callable
from typing import Any


def on_first_use(package: str, homes: dict[str, list[str]]) -> Callable[[str], Any]:
    """A module's `__getattr__`. `homes` has the names to take from each module of minitransformer.

    So `--help` answers at once, and the core can be imported with only NumPy and msgspec installed.
    """

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in names:
                return getattr(importlib.import_module(f"minitransformer.{home}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
