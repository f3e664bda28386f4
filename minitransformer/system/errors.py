"""The errors that a user's mistake raises, and how they are explained."""

import errno
import importlib
import os
from typing import Any


class UserError(ValueError):
    """Bad input. The message names the cause and the cure, and the command line prints nothing else."""


class DamagedFile(UserError):
    """One of our own files is not as we wrote it."""

    def __init__(self, path: os.PathLike[str], reason: str) -> None:
        self.problem = f"{path} is damaged ({reason})"
        super().__init__(f"{self.problem}: copy it again from its source, or make it anew")


def explain(error: BaseException) -> str | None:
    """The line for a user, if the error is of a kind that they can put right. None for a bug."""
    if isinstance(error, OSError) and error.filename:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        problem = f"{error.filename}: {error.strerror}"
        return f"cannot write {problem}: make room there, or write elsewhere" if is_full else problem
    if isinstance(error, MemoryError):
        return "out of memory: give a smaller input or fewer --threads. In training, lower piece_tokens"
    return str(error) if isinstance(error, UserError | ImportError | OSError) else None


def gist(error: BaseException) -> str:
    """The first line of an error's message, since CuPy's can fill a screen."""
    lines = str(error.__cause__ or error).strip().splitlines()
    return lines[0][:150] if lines else type(error).__name__


def from_extra(module: str, extra: str) -> Any:
    """Import an optional package, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise UserError(f'this needs {package}: in the clone, run `pip install -e ".[{extra}]"`') from None
