"""Run one command, and turn whatever a user can get wrong into a line and an exit status."""

import importlib
import io
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from minitransformer import require_own_engine
from minitransformer.cli.arguments import make_parser
from minitransformer.system.console import messages_on_stderr, silence, tell
from minitransformer.system.errors import explain
from minitransformer.system.writing import naming


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the code page: another would lose letters
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = make_parser().parse_args(argv)
    try:
        require_own_engine()
        from autograd import plain_ops

        handler = _imported(arguments.handler)
        with messages_on_stderr(), plain_ops() if getattr(arguments, "plain_ops", False) else nullcontext():
            handler(arguments)
        with naming("standard output"):
            sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        silence(sys.stdout)
        return 0
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        tell(f"error: {message}")
        if getattr(error, "filename", None) == "standard output":
            silence(sys.stdout)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _imported(handler: str) -> Callable[[Namespace], None]:
    module, function = handler.split(".")
    return getattr(importlib.import_module(f"minitransformer.cli.{module}"), function)
