"""Run one command, and turn whatever a user can get wrong into a line and an exit status."""

import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from minitransformer import require_own_engine
from minitransformer.cli.arguments import make_parser
from minitransformer.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the code page: another would lose letters
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = make_parser().parse_args(argv)
    try:
        require_own_engine()
    except ImportError as error:
        return _fail(error)
    from minitransformer.cli import commands  # only now, so that --help need not wait for it

    try:
        with _messages_on_stderr():
            getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except UserError as error:
        return _fail(error)
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError:
        return _fail("out of memory: lower piece_tokens, --threads, --batch-size or the model's size")
    except KeyboardInterrupt:
        return 130
    return 0


def _fail(message: object) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 1


class _AboveTheProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("minitransformer"), _AboveTheProgressBar()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
