"""What several commands share: how one is added, and some flags."""

import argparse
from typing import Any, NoReturn


class Parser(argparse.ArgumentParser):
    """No repeated flag loses a value: one that takes many collects them, and any other is refused."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.register("action", None, _Keep)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see `{self.prog} --help`)\n")


class _Keep(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        given = vars(namespace).setdefault("given", {})
        if self.nargs in ("+", "*"):
            given[self.dest] = [*given.get(self.dest, []), *values]
        elif given.setdefault(self.dest, values) != values:
            raise argparse.ArgumentError(
                self, f"it is given twice, as {given[self.dest]} and {values}: keep one"
            )
        setattr(namespace, self.dest, given[self.dest])


def add_command(group: Any, name: str, summary: str, handler: str) -> argparse.ArgumentParser:
    """`handler` is "module.function", in this package. It is imported late, so that --help need not wait."""
    parser = group.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(handler=handler)
    return parser


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"), help="default cpu")
    parser.add_argument("--plain-ops", action="store_true", help="switch off every faster version of an op")


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="default: all cores")


def add_precision(parser: argparse.ArgumentParser) -> None:
    precisions = "auto", "fp32", "tf32", "bf16", "fp16"
    parser.add_argument(
        "--precision", default="auto", choices=precisions, help="on a GPU (default: the best that it has)"
    )


def add_encoding(parser: argparse.ArgumentParser) -> None:
    summary = "such as cp1252, for one file or for all (default UTF-8, or by the file's byte-order mark)"
    parser.add_argument("--encoding", action="append", default=[], metavar="[FILE=]NAME", help=summary)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
