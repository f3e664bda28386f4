"""Results on standard output, and messages for a person on standard error."""

import errno
import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO


def tell(text: str) -> None:
    """Print above any progress bar. If nothing reads standard error any more, the work goes on."""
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


class _StandardOutput:
    """Names standard output in its errors. Further up, they could not be told from those of a file."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return self._call(self._stream.write, text)

    def flush(self) -> None:
        self._call(self._stream.flush)

    def _call(self, method: Callable[..., Any], *arguments: str) -> Any:
        try:
            return method(*arguments)
        except OSError as error:
            silence(self._stream)
            number = errno.EPIPE if error.errno == errno.EINVAL else error.errno  # a closed pipe, on Windows
            raise OSError(number, error.strerror, "standard output") from None


@contextmanager
def results_on_stdout() -> Iterator[None]:
    """Print in UTF-8, and end the block quietly if the reader closes the pipe, as `head` does."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a Windows code page would lose letters
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    with redirect_stdout(_StandardOutput(sys.stdout)), suppress(BrokenPipeError):
        try:
            yield
        finally:
            with suppress(BrokenPipeError):  # which must not hide an error of the block
                sys.stdout.flush()
