"""Data parallelism: each rank takes a shard of the batch, and all add up their gradients."""

from minitransformer.training.parallel.group import ProcessGroup
from minitransformer.training.parallel.mpi import find_group
from minitransformer.training.parallel.spawn import run_ranks

__all__ = ["ProcessGroup", "find_group", "run_ranks"]
