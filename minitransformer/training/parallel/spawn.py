"""Start a process for each rank on this machine, and end them all when one fails.

The parent only watches, so nothing that a rank does can leave it stuck. Ranks are fresh interpreters: CUDA
does not survive a fork. loky starts them, since multiprocessing would run the user's script again.
"""

import contextlib
import copyreg
import logging
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn, TypeVar

from msgspec import Meta

from autograd import plain_ops
from autograd.ops import is_plain_only
from minitransformer.system import user_code
from minitransformer.system.console import messages_on_stderr
from minitransformer.system.errors import UserError, explain, from_extra
from minitransformer.system.signals import deferred_signals, exit_for
from minitransformer.training.parallel.group import ProcessGroup

T = TypeVar("T")

# A user's settings are sent to the ranks with their bounds, which msgspec cannot pickle by itself.
_LIMITS = "ge", "gt", "le", "lt", "description"
copyreg.pickle(Meta, lambda meta: (partial(Meta, **{key: getattr(meta, key) for key in _LIMITS}), ()))


def run_ranks(work: Callable[[ProcessGroup], T], size: int) -> list[T]:
    """Call `work(group)` in each of `size` new processes. A script's own classes go with it."""
    cloudpickle = from_extra("cloudpickle", "gpus")
    Process = from_extra("loky.backend.process", "gpus").LokyProcess
    for module in user_code.imported.values():  # a rank could not import these by their names
        cloudpickle.register_pickle_by_value(module)
    ranks: list[Any] = []
    lines = [Pipe() for _ in range(size)]  # between the parent and each rank
    spokes = [Pipe() for _ in range(1, size)]  # between rank 0 and each other rank
    task = cloudpickle.dumps(work), logging.getLogger("minitransformer").getEffectiveLevel(), is_plain_only()

    def pass_on(number: int) -> None:
        for process in filter(Process.is_alive, ranks):
            os.kill(process.pid, number)

    try:
        with deferred_signals(pass_on) as received:
            for rank, (_, theirs) in enumerate(lines):
                peers = [spokes[rank - 1][1]] if rank else [end for end, _ in spokes]
                ranks.append(Process(target=_be_a_rank, args=(rank, size, theirs, peers, *task)))
                ranks[-1].start()
                for end in (theirs, *peers):
                    end.close()
            if received:  # before every rank was there to hear it
                pass_on(received[0])
            return _results(ranks, [ours for ours, _ in lines], received)
    finally:
        pass_on(signal.SIGKILL)
        for process in filter(Process.is_alive, ranks):
            process.join()


def _results(ranks: list[Any], lines: list[Any], received: list[int]) -> list[Any]:
    results: dict[int, Any] = {}
    while waiting := [line for rank, line in enumerate(lines) if rank not in results]:
        rank = lines.index(wait(waiting)[0])
        try:
            result = lines[rank].recv()
        except (EOFError, OSError):
            ranks[rank].join()
            result = exit_for(received[0]) if received else _death(rank, ranks[rank].exitcode)
        if isinstance(result, BaseException):
            raise result
        results[rank] = result
    return [results[rank] for rank in range(len(ranks))]


def _death(rank: int, status: int) -> UserError:
    how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    hint = ", as happens when a machine runs out of memory" * (status == -signal.SIGKILL)
    return UserError(f"rank {rank} {how}{hint}. Any checkpoint is intact: --resume goes on from it")


class LocalGroup(ProcessGroup):
    def __init__(self, rank: int, size: int, parent: Connection, peers: list[Connection]) -> None:
        super().__init__(rank, size)
        self._parent, self._peers = parent, dict(enumerate(peers, 0 if rank else 1))
        self._reporting = threading.Lock()

    def send(self, value: object, rank: int) -> None:
        with contextlib.suppress(OSError):  # the next `receive` finds that the rank has gone
            self._peers[rank].send(value)

    def receive(self, rank: int) -> Any:
        try:
            return self._peers[rank].recv()
        except (EOFError, OSError):  # that rank is the cause, and the parent will name it
            threading.Event().wait()

    def stop_all(self, cause: str) -> None:
        self.report(UserError(cause))

    def report(self, result: object) -> NoReturn:
        """Tell the parent, and wait for it to end us."""
        sys.stdout.flush()
        with self._reporting, contextlib.suppress(OSError):
            self._parent.send(result)
        while True:
            time.sleep(60)


def _be_a_rank(
    rank: int, size: int, parent: Connection, peers: list[Connection], work: bytes, level: int, plain: bool
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until training begins, Ctrl-C needs no traceback
    group = LocalGroup(rank, size, parent, peers)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    try:
        with messages_on_stderr(level), plain_ops() if plain else contextlib.nullcontext():
            result = pickle.loads(work)(group)
    except (KeyboardInterrupt, SystemExit) as stop:
        result = stop
    except Exception as error:
        if rank:
            time.sleep(0.5)  # if every rank has this error, rank 0 says it
        if cause := explain(error):
            result = UserError(f"rank {rank}: {cause}" if rank else cause)
        else:
            result = RuntimeError(f"rank {rank} raised:\n{traceback.format_exc()}")
    group.report(result)


def _end_with(parent: Connection) -> None:
    """The pipe closes however the parent ends, so no rank is left holding a GPU."""
    with contextlib.suppress(EOFError, OSError):
        parent.recv()
    os._exit(1)
