"""Flags that several commands share."""

import argparse


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"), help="default cpu")
    parser.add_argument("--plain-ops", action="store_true", help="switch off every fused kernel")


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
