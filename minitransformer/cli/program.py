"""Run one command, and turn whatever a user can get wrong into a line and an exit status."""

import importlib
import io
import logging
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from minitransformer import require_own_engine
from minitransformer.cli.arguments import make_parser
from minitransformer.console import silence, tell
from minitransformer.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the code page: another would lose letters
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = make_parser().parse_args(argv)
    try:
        require_own_engine()
        from autograd import plain_ops

        handler = getattr(arguments, "handler", None) or _handler(arguments.command)
        with _messages_on_stderr(), plain_ops() if getattr(arguments, "plain_ops", False) else nullcontext():
            handler(arguments)
        sys.stdout.flush()
    except (UserError, ImportError) as error:
        return _fail(error)
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        silence(sys.stdout)
        return 0
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError:
        return _fail("out of memory: lower piece_tokens, --threads, --batch-size or the model's size")
    except KeyboardInterrupt:
        return 130
    return 0


def _handler(command: str) -> Callable[[Namespace], None]:
    home = "pictures" if command in ("plot", "attention") else "commands"
    return getattr(
        importlib.import_module(f"minitransformer.cli.{home}"), command
    )  # late: --help need not wait


def _fail(message: object) -> int:
    tell(f"error: {message}")
    return 1


class _AboveTheProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tell(prefix + record.getMessage())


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
