"""Errors, files, locks, signals and memory. It imports nothing else of ours."""

__version__ = "0.1.0"
