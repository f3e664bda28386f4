"""What the commands read and print."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from minitransformer import data, storage
from minitransformer.data.text import read_blocks, read_lines
from minitransformer.errors import UserError


def describe_corpus(corpus: data.Corpus) -> dict[str, Any]:
    split = corpus.split("train")
    return {
        "kind": "data",
        "name": corpus.name,
        "vocab_size": len(corpus.vocabulary),
        "pairs": corpus.pairs,
        "train_tokens": {"source": len(split.source.tokens), "target": len(split.target.tokens)},
        "dropped": corpus.index["dropped"],
    }


def show(facts: Mapping[str, Any], as_json: bool, indent: str = "") -> None:
    if as_json:
        print(json.dumps(facts))
        return
    for key, value in facts.items():
        if isinstance(value, dict) and value:
            print(f"{indent}{key}:")
            show(value, False, indent + "  ")
        else:
            print(f"{indent}{key}: {'none' if value in ({}, []) else value}")


def protect_input(source: str | None, output: str | None) -> None:
    paths = [Path(name) for name in (source, output) if name]
    if len(paths) == 2 and all(path.is_file() for path in paths) and paths[0].samefile(paths[1]):
        raise UserError(f"--output would overwrite the input {source}: choose another file")


def read_input(name: str | None, encoding: str | None) -> Iterator[list[str]]:
    """A file all at once, so that a fault shows before the work. A pipe or a terminal as its lines come."""
    if name is None or name == "-":
        yield from read_blocks(sys.stdin.buffer, "standard input", encoding)
    elif lines := list(read_lines(name, encoding)):
        yield lines


@contextmanager
def open_output(name: str | None) -> Iterator[TextIO]:
    if name is None or name == "-":
        yield sys.stdout
    elif Path(name).exists() and not Path(name).is_file():  # a device or a pipe cannot be replaced
        with open(name, "w", encoding="utf-8") as file:
            yield file
    else:
        with storage.replacing(Path(name).resolve()) as partial, partial.open("w", encoding="utf-8") as file:
            yield file
