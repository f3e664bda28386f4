"""The command `ablate`."""

from typing import Any


def add_commands(commands: Any) -> None:
    """Each command sets `handler` to a function of the parsed arguments."""
