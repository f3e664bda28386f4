"""What several commands share: how one is added, and some flags."""

import argparse
from typing import Any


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
    parser.add_argument(
        "--encoding", metavar="NAME", help="such as cp1252 (default UTF-8, or by the file's BOM)"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
