"""A class that the user names as FILE.py:CLASS. Code that only a stored file names is never imported."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from minitransformer.system.errors import UserError

imported: dict[Path, Any] = {}  # the modules. Their files are inputs, so no output may replace one


def named_class(given: Any) -> Any:
    """Import the class that `given` names. Anything but a string is returned as it is."""
    if not isinstance(given, str):
        return given
    file, _, name = given.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise UserError(f"{given!r} is not FILE.py:CLASS: give one such as recipes/modern.py:Modern")
    if not (path := Path(file).resolve()).is_file():
        raise UserError(f"there is no file {file}: give its path from this folder")
    module = imported[path] = imported.get(path) or _import(path)
    if not callable(getattr(module, name, None)):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise UserError(f"{file} has no class {name}: it defines {', '.join(own) or 'nothing'}")
    return getattr(module, name)


def _import(path: Path) -> Any:
    """The module is named after its whole path, since a file such as random.py would displace another."""
    spec: Any = importlib.util.spec_from_file_location(f"<{path}>".replace(".", "_"), path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # as for a script, so that it can import its neighbours
    spec.loader.exec_module(module)
    return module
