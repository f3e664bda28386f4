"""Benchmarks beside a PyTorch peer. Run them from the clone: `python -m benchmarks.speed --help`."""
