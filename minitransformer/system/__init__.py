"""Errors, files, locks, signals and memory. It imports nothing else of ours."""
