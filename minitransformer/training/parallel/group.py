"""The processes of one run, and what they do together. Every rank must make the same calls in one order."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

from autograd import Array, array_module, to_host
from autograd.arrays import on_gpu
from minitransformer.system.machine import core_count

T = TypeVar("T")

TIMEOUT = 600.0  # seconds: enough for rank 0 to save the paper's big model on a slow disk
_TICK = 0.1


class Collectives(Protocol):
    """NCCL on GPUs, and MPI on CPUs. Both work in place, on flat arrays."""

    for_gpus: bool

    def all_reduce(self, array: Array) -> None: ...

    def broadcast(self, array: Array) -> None: ...


class ProcessGroup:
    """This class is a group of one. A subclass says how rank 0 talks to the others, and how to stop them."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size
        self.timeout = TIMEOUT
        self.collectives: Collectives | None = None
        self._wait: list[str] | None = None  # a new list for each wait, so that the watchdog can tell
        if size > 1:
            threading.Thread(target=self._watch, daemon=True).start()

    def all_gather(self, value: T, *, patient: bool = False) -> list[T]:
        """Return every rank's value, in order. It is also a barrier. `patient` waits with no time limit."""
        waiting: Callable[[str], Any] = contextlib.nullcontext if patient else self.waiting_for
        if self.rank:
            with waiting("rank 0"):
                self.send(value, 0)
                return self.receive(0)
        values = [value]
        for rank in range(1, self.size):
            with waiting(f"rank {rank}"):
                values.append(self.receive(rank))
        for rank in range(1, self.size):
            with waiting(f"rank {rank}"):
                self.send(values, rank)
        return values

    def all_reduce(self, array: Array) -> None:
        """Replace the array with the sum of every rank's. A GPU only queues the work."""
        if self.collectives:
            with self.waiting_for("an all-reduce"):
                self.collectives.all_reduce(array)

    def broadcast(self, array: Array) -> None:
        """Replace the array with rank 0's."""
        on_its_device = on_gpu(array) == (self.collectives is not None and self.collectives.for_gpus)
        if self.collectives and on_its_device and array.dtype == "float32" and array.flags.c_contiguous:
            with self.waiting_for("a broadcast"):
                self.collectives.broadcast(array)
        elif self.size > 1:
            array[...] = array_module(array).asarray(
                self.all_gather(None if self.rank else to_host(array))[0]
            )

    def own_cores(self) -> int:
        """This rank's share of the cores, unless mpiexec or srun has already given it some of its own."""
        cores = socket.gethostname(), os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        return max(1, core_count() // self.all_gather(cores).count(cores))

    @contextlib.contextmanager
    def waiting_for(self, what: str) -> Iterator[None]:
        """Neither MPI nor NCCL ever gives up. If this block outlasts the timeout, the whole group stops."""
        self._wait = [what]
        try:
            yield
        finally:
            self._wait = None

    def _watch(self) -> None:
        # Ticks are counted, not the clock, so that a job which was suspended as a whole can go on.
        seen, seconds = None, 0.0
        while True:
            time.sleep(_TICK)
            wait = self._wait
            seen, seconds = wait, seconds + _TICK if wait is seen else 0.0
            # Only rank 0 knows who is missing, so the others let it speak first.
            if wait and seconds >= self.timeout * (2 if self.rank else 1):
                self.stop_all(
                    f"rank {self.rank} has waited {seconds:.0f} s for {wait[0]}, which seems to hang. "
                    "Any checkpoint is intact: check that machine and its network, then --resume. "
                    "If it is only slow, raise --rank-timeout"
                )

    def failing_together(self) -> contextlib.AbstractContextManager[None]:
        """An exception in this block stops every rank, where it would leave the others waiting."""
        return contextlib.nullcontext()

    def send(self, value: object, rank: int) -> None:
        raise NotImplementedError

    def receive(self, rank: int) -> Any:
        raise NotImplementedError

    def stop_all(self, cause: str) -> None:
        """End every rank at once, with a non-zero status. Any thread may call it."""
        raise NotImplementedError


ALONE = ProcessGroup()
