"""Data parallelism: each rank takes a share of the batch, and all add up their gradients."""

from minitransformer.training.parallel.launcher import run_ranks
from minitransformer.training.parallel.mpi import find_team
from minitransformer.training.parallel.team import Team

__all__ = ["Team", "find_team", "run_ranks"]
