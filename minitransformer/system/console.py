"""Messages for a person, on standard error."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO


def tell(text: str) -> None:
    """Print above any progress bar. A reader who has gone away is no reason to stop the work."""
    from tqdm import tqdm

    try:
        tqdm.write(text, file=sys.stderr)
    except OSError:  # a closed pipe or terminal
        silence(sys.stderr)


def silence(stream: TextIO) -> None:
    """Discard what is written from now on, and what Python would try to flush as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _AboveTheProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tell(prefix + record.getMessage())


@contextmanager
def messages_on_stderr(level: int = logging.INFO) -> Iterator[None]:
    logger, handler = logging.getLogger("minitransformer"), _AboveTheProgressBar()
    before = logger.level
    logger.addHandler(handler)
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before)
