"""A group that mpiexec or srun has started, on any number of machines."""

import contextlib
import functools
import os
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any

from autograd import Array
from minitransformer.system.console import tell
from minitransformer.system.errors import UserError, explain, gist
from minitransformer.training.parallel.group import ALONE, ProcessGroup

# Set by Open MPI; by MPICH and Intel MPI; and by srun. sbatch sets SLURM_NTASKS even for a lone process.
_SIZE_VARIABLES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"
_INSTALL = 'in the clone, run `pip install ".[mpi]"`, and `pip install mpich` if the machine has no MPI'


def find_group() -> ProcessGroup:
    """The processes that mpiexec or srun started with this one. Otherwise a group of one, with no MPI."""
    for variable in _SIZE_VARIABLES:
        if (size := os.environ.get(variable, "")).isdecimal():
            return _join(variable, int(size)) if int(size) > 1 else ALONE
    return ALONE


@functools.cache
def _join(variable: str, size: int) -> ProcessGroup:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UserError(f"{size} ranks need MPI, which does not load ({gist(error)}): {_INSTALL}") from None
    if (found := MPI.COMM_WORLD.size) != size:  # each would train alone, into the same folder
        raise UserError(
            f"{variable} says that {size} ranks were started, but MPI sees {found}: use the mpiexec of "
            f"the MPI that mpi4py loads, or `srun --mpi=pmi2` (or pmix). To train alone, unset {variable}"
        )
    return MpiGroup(MPI)


class MpiGroup(ProcessGroup):
    def __init__(self, mpi: Any) -> None:
        self._world = mpi.COMM_WORLD.Dup()  # so that our messages and a user's own never mix
        self._mpi = mpi
        super().__init__(self._world.rank, self._world.size)
        self.collectives = MpiCollectives(mpi, self._world)
        # A script that raises would wait in MPI_Finalize for ranks that are waiting for it.
        sys.excepthook = lambda kind, error, trace: self._fail(error)

    def send(self, value: object, rank: int) -> None:
        self._world.send(value, rank)

    def receive(self, rank: int) -> Any:
        # MPI would spin, and take the core from a rank that still has work. Long waits sleep longer.
        began = time.perf_counter()
        while not self._world.iprobe(rank):
            time.sleep(min(0.01, (time.perf_counter() - began) / 50))
        return self._world.recv(source=rank)

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if self.rank:
            time.sleep(2)  # if every rank has this error, rank 0 reports it once and stops the others
        cause = explain(error) or "".join(traceback.format_exception(error)).strip()
        self.stop_all(f"rank {self.rank}: {cause}" if self.rank else cause)

    def stop_all(self, cause: str) -> None:
        tell(f"error: {cause}")
        sys.stderr.flush()
        time.sleep(0.2)  # mpiexec drops any output that it has not yet passed on
        self._mpi.COMM_WORLD.Abort(1)


class MpiCollectives:
    for_gpus = False

    def __init__(self, mpi: Any, world: Any) -> None:
        self._mpi, self._world = mpi, world

    def all_reduce(self, array: Array) -> None:
        self._world.Allreduce(self._mpi.IN_PLACE, array, self._mpi.SUM)

    def broadcast(self, array: Array) -> None:
        self._world.Bcast(array, 0)
