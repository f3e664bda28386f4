"""A class that the user names as FILE.py:CLASS. Nothing else is ever imported on a file's say-so."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import cloudpickle

from minitransformer.system.errors import UserError

imported: set[Path] = set()  # these are inputs of any command, so no output may replace one


def named_class(given: Any) -> Any:
    """The class itself passes through."""
    if not isinstance(given, str):
        return given
    file, _, name = given.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise UserError(f"{given!r} is not FILE.py:CLASS: give one such as recipes/modern.py:Modern")
    if not (path := Path(file).resolve()).is_file():
        raise UserError(f"there is no file {file}: give its path from this folder")
    imported.add(path)
    module = _import(path)
    if not callable(getattr(module, name, None)):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise UserError(f"{file} has no class {name}: it defines {', '.join(own) or 'nothing'}")
    return getattr(module, name)


def _import(path: Path) -> Any:
    """Once, and under its path: by its stem, a file such as random.py would displace another module."""
    name = f"<{path}>".replace(".", "_")
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))  # as for a script, so that it can import its neighbours
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
        cloudpickle.register_pickle_by_value(sys.modules[name])  # other ranks cannot import that name
    return sys.modules[name]
