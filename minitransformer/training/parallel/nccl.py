"""A card for each rank, and NCCL to sum their gradients."""

import importlib
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from autograd import Array
from minitransformer.model.devices import card_count
from minitransformer.system.errors import UserError, gist
from minitransformer.training.parallel.group import ProcessGroup


def load_nccl() -> Any:
    nccl = importlib.import_module("cupy.cuda.nccl")
    if not nccl.available:
        cuda = sys.modules["cupy"].cuda.runtime.runtimeGetVersion() // 1000
        raise UserError(f"several GPUs need NCCL, which runs on Linux: `pip install nvidia-nccl-cu{cuda}`")
    return nccl


def require_gpus(count: int) -> None:
    """Check that there are enough GPUs, and NCCL, before any process starts."""
    if count > (visible := card_count()):
        chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
        raise UserError(
            f"{count} GPUs are asked for, and {visible} can be seen"
            + ("" if chosen is None else f" (CUDA_VISIBLE_DEVICES is {chosen})")
            + f": use --gpus {visible}, or mpiexec to reach other machines"
        )
    if count > 1:
        load_nccl()


@contextmanager
def on_gpus(group: ProcessGroup) -> Iterator[None]:
    """In this block the rank has a card of its own, and the group's collectives are NCCL's."""
    _take_a_card(group)
    before, nccl = group.collectives, Nccl(group)
    group.collectives = nccl
    yield
    # Not after an exception: with a rank missing, closing can hang. The process is about to end anyway.
    with group.waiting_for("NCCL to close"):
        nccl.close()
    group.collectives = before


def _take_a_card(group: ProcessGroup) -> None:
    visible, cuda = card_count(), sys.modules["cupy"].cuda
    host = os.environ.get("NCCL_HOSTID") or socket.gethostname()  # as NCCL tells machines apart
    hosts = group.all_gather(host)
    # A launcher may show each rank only its own card.
    card = cuda.Device(hosts[: group.rank].count(host) % visible)
    places = group.all_gather((host, card.pci_bus_id))
    if places.count(places[group.rank]) > 1:
        cards = sum(machine == host for machine, _ in set(places))
        raise UserError(
            f"{hosts.count(host)} ranks on {host} have {cards} GPU{'s' * (cards > 1)} between them: "
            "start one rank for each GPU, and check CUDA_VISIBLE_DEVICES"
        )
    if visible < hosts.count(host) and "SLURM_STEP_NUM_TASKS" in os.environ:
        raise UserError(
            f"Slurm hides from each rank on {host} the GPUs of the others, which NCCL must reach: "
            f"in place of --gpus-per-task or --gpu-bind, give --gpus-per-node={hosts.count(host)}"
        )
    card.use()


class Nccl:
    """NCCL takes bare addresses, and checks nothing. Its work joins the card's queue, like a kernel."""

    for_gpus = True

    def __init__(self, group: ProcessGroup) -> None:
        self._nccl, self._cuda = load_nccl(), sys.modules["cupy"].cuda
        with self._explained():
            # The id holds rank 0's address. It is all that the others need in order to find it.
            unique_id = group.all_gather(None if group.rank else self._nccl.get_unique_id())[0]
            with group.waiting_for("NCCL to connect"):
                self._communicator = self._nccl.NcclCommunicator(group.size, unique_id, group.rank)
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, args=[group], daemon=True)
        self._watcher.start()

    def all_reduce(self, array: Array) -> None:
        with self._explained():
            self._communicator.allReduce(*self._in_place(array), self._nccl.NCCL_SUM, self._stream())

    def broadcast(self, array: Array) -> None:
        with self._explained():
            self._communicator.broadcast(*self._in_place(array), 0, self._stream())
        self._cuda.Device().synchronize()

    def close(self) -> None:
        self._cuda.Device().synchronize()
        self._closing.set()
        self._watcher.join()
        self._communicator.destroy()

    def _watch(self, group: ProcessGroup) -> None:
        """Poll for errors. A queued call that fails never ends, so the thread that waits cannot see them."""
        while not self._closing.wait(0.2):
            try:
                with self._explained():
                    self._communicator.check_async_error()
            except UserError as error:
                group.stop_all(f"rank {group.rank}: {error}. Any checkpoint is intact")

    def _in_place(self, array: Array) -> tuple[int, int, int, int]:
        if array.dtype != "float32" or not array.flags.c_contiguous:
            raise TypeError("NCCL is given only contiguous float32 arrays")
        return array.data.ptr, array.data.ptr, array.size, self._nccl.NCCL_FLOAT32

    def _stream(self) -> int:
        return self._cuda.get_current_stream().ptr

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._nccl.NcclError as error:
            raise UserError(
                f"NCCL failed ({gist(error)}): run again with NCCL_DEBUG=WARN to see why. "
                "In a container, the usual cure is more shared memory (docker run --shm-size=1g)"
            ) from None
