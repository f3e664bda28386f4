"""Turn Ctrl-C, Ctrl-Break, SIGTERM and a closed terminal into a request to save and stop."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, wait
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_signals(notice: Callable[[int], object]) -> Iterator[list[int]]:
    """The first signal calls `notice` and joins the list. It is raised when the block has ended."""
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        if not received:  # a second could interrupt `notice`, and wait for a lock that the first holds
            received.append(number)
            notice(number)

    in_main_thread = threading.current_thread() is threading.main_thread()  # no other may set handlers
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        numbers.append(signal.SIGHUP)
    if hasattr(signal, "SIGBREAK"):  # Ctrl-Break, on Windows
        numbers.append(signal.SIGBREAK)
    before = {number: signal.signal(number, handle) for number in numbers if in_main_thread}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if received:
        raise exit_for(received[0])


def exit_for(number: int) -> BaseException:
    from_keyboard = number in (signal.SIGINT, getattr(signal, "SIGBREAK", None))
    return KeyboardInterrupt() if from_keyboard else SystemExit(128 + number)


def interruptible_map(pool: Executor, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Like `pool.map`. Windows handles no signal during a wait, so this waits in short turns."""
    for job in [pool.submit(function, item) for item in items]:
        while not job.done():
            wait([job], timeout=0.1)
        yield job.result()
