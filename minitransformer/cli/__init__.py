"""The command line: argument parsing and printing only."""

from minitransformer.cli.program import main

__all__ = ["main"]
