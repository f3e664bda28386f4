"""Lines in blocks: large enough to make full batches, and small enough that memory stays flat."""

import queue
import threading
import time
from collections.abc import Iterable, Iterator

BLOCK_LINES, BLOCK_CHARACTERS = 10_000, 2_000_000
BLOCK_SECONDS = 0.05  # for more lines to come down a pipe


def in_blocks(lines: Iterable[str | None]) -> Iterator[list[str]]:
    """None ends a block early."""
    block: list[str] = []
    characters = 0
    for line in lines:
        if line is not None:
            block.append(line)
            characters += len(line)
        if block and (line is None or len(block) >= BLOCK_LINES or characters >= BLOCK_CHARACTERS):
            yield block
            block, characters = [], 0
    if block:
        yield block


def with_pauses(lines: Iterator[str]) -> Iterator[str | None]:
    """The lines, and None whenever some have waited long enough for others to join them."""
    arrived: queue.Queue[str | Exception] = queue.Queue(256)

    def listen() -> None:
        try:
            while True:
                arrived.put(next(lines))
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=listen, daemon=True).start()
    deadline = None
    while True:
        try:
            item = arrived.get(timeout=BLOCK_SECONDS)
        except queue.Empty:
            item = None
        if isinstance(item, Exception):
            yield None  # what came before a fault is still answered
            if isinstance(item, StopIteration):
                return
            raise item
        if item is not None:
            yield item
            deadline = deadline or time.monotonic() + 10 * BLOCK_SECONDS
        if item is None or (deadline and time.monotonic() > deadline):
            yield None
            deadline = None
