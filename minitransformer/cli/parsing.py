"""The commands for trees, and their flags."""

import argparse
from typing import Any

from minitransformer.cli.flags import (
    add_command,
    add_device,
    add_encoding,
    add_json,
    add_precision,
    add_threads,
)

BASELINE = "right-branching"


def add_commands(commands: Any) -> None:
    summary = "Turn sentences into bracketed trees, one line out for each line in."
    _parse(add_command(commands, "parse", summary, "trees.parse"))
    summary = "Give the recall, precision and F1 of trees, as EVALB does."
    _score_trees(add_command(commands, "score-trees", summary, "trees.score_trees"))


def add_corpora(corpora: Any) -> None:
    """The treebanks, under `prepare`."""
    craft = _corpus(corpora, "craft", "for parsing: 30,830 trees of biomedical articles", "3000", "short")
    craft.add_argument(
        "--from", dest="folder", metavar="DIR", help="a folder or an archive; download nothing"
    )
    wsj = _corpus(corpora, "wsj", "for parsing: the paper's split of your Penn Treebank", "16000", "paper")
    wsj.add_argument("--from", dest="folder", required=True, metavar="DIR", help="such as parsed/mrg/wsj")
    trees = _corpus(corpora, "trees", "for parsing: your own Penn-style trees", "3000", "short")
    for split, summary in {
        "train": "files of trees, or folders of such files",
        "valid": "the same; by default a few training trees are set aside",
        "test": "the same; by default there is no test split",
    }.items():
        trees.add_argument(f"--{split}", nargs="+", metavar="FILE", required=split == "train", help=summary)
    add_encoding(trees)


def _corpus(corpora: Any, name: str, summary: str, size: str, notation: str) -> argparse.ArgumentParser:
    parser = add_command(corpora, name, summary, "trees.prepare")
    parser.add_argument("--out", required=True, metavar="DATA", help="the folder to make")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--vocab-size", type=int, metavar="N", help=f"default {size}")
    either.add_argument("--vocab-from", metavar="MODEL", help="use this parser's, to train it further")
    parser.add_argument(
        "--notation",
        choices=("short", "paper"),
        help=f"one target token for each word, or for each bracket too (default {notation})",
    )
    return parser


def _parse(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"a parser's folder, a run's, or {BASELINE} for the baseline")
    # With nargs="?", Python 3.11 refuses a sentence that comes after a flag.
    add("sentence", metavar="[SENTENCE]", help="in quotes, in place of --input").required = False
    add(
        "--input",
        metavar="FILE",
        help="one sentence a line, as words between spaces (default: standard input)",
    )
    add("--output", metavar="FILE", help="default: standard output")
    add("--draw", metavar="FILE", help="also draw the first tree, as a .png or an .svg")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--tokenize", action="store_true", help="first split punctuation from the words")
    kind("--trees", action="store_true", help="the input is trees: parse their words, and keep their tags")
    add("--beam", type=int, default=4, metavar="K", help="1 is greedy search (default 4; the paper has 21)")
    add("--alpha", type=float, default=0.3, metavar="A", help="the length penalty (default 0.3)")
    add("--batch-size", type=int, default=64, metavar="N", help="sentences at a time (default 64)")
    add_threads(parser)
    add_encoding(parser)
    add_device(parser)
    add_precision(parser)


def _score_trees(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("gold", metavar="GOLD", help="the correct trees")
    add("test", metavar="TEST", help="a parser's trees; - for standard input")
    add("--params", metavar="FILE", help="a parameter file of EVALB (default: the settings of COLLINS.prm)")
    add("--each", action="store_true", help="also give the counts of each sentence")
    add_encoding(parser)
    add_json(parser)
