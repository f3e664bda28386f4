"""Run one command, and turn whatever a user can get wrong into a line and an exit status."""

import importlib
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext

from minitransformer import require_own_engine
from minitransformer.cli.arguments import make_parser
from minitransformer.system.console import messages_on_stderr, results_on_stdout, tell
from minitransformer.system.errors import explain


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with results_on_stdout(), messages_on_stderr():
            _run(make_parser().parse_args(argv))
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        tell(f"error: {message}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _run(arguments: Namespace) -> None:
    require_own_engine()
    from autograd import plain_ops

    module, function = arguments.handler.split(".")
    handler = getattr(importlib.import_module(f"minitransformer.cli.{module}"), function)
    with plain_ops() if getattr(arguments, "plain_ops", False) else nullcontext():
        handler(arguments)
