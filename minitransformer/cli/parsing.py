"""The commands for trees."""

from typing import Any


def add_commands(commands: Any) -> None:
    """Each command sets `handler` to a function of the parsed arguments."""


def add_corpora(corpora: Any) -> None:
    """The same, under `prepare`."""
