"""What the commands for trees do."""

import functools
import itertools
import json
import logging
import re
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from minitransformer import parsing
from minitransformer.cli.flags import BASELINE
from minitransformer.cli.settings import search_options
from minitransformer.cli.streams import (
    corpus_of_reference,
    encodings,
    input_blocks,
    input_name,
    open_output,
    print_lines,
    read_input,
)
from minitransformer.decoding.searcher import check_length
from minitransformer.parsing import scoring
from minitransformer.parsing.parameters import COLLINS, read_parameters
from minitransformer.parsing.reading import read_parses, trees_in_lines
from minitransformer.parsing.trees import TRACE, Tree, split_punctuation, with_tags
from minitransformer.plots.files import STILL, checked_output, save_figure
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

Parse = Callable[..., list[Tree | None]]


def parse(args: Namespace) -> None:
    _check_request(args)
    picture = args.draw and checked_output(args.draw, STILL, filter(None, (args.input, args.output)))
    run = _parser(args)
    encoding = encodings(args.encoding, [args.input])
    blocks = (
        input_blocks(args.input, encoding, args.output, functools.partial(_check_all, args))
        if args.sentence is None
        else iter([[args.sentence]])
    )
    first: Tree | None = None
    with open_output(args.output, args.input) as output:
        for trees in _reparsed(run, blocks, args) if args.trees else _parsed(run, blocks, args.tokenize):
            print_lines((tree or "" for tree in trees), output)
            first = first or next(filter(None, trees), None)
    if picture:
        _draw(first, picture)


def _check_request(args: Namespace) -> None:
    if args.sentence is not None and args.input is not None:
        raise UserError("give either a SENTENCE or --input, not both")
    if args.sentence and re.search("[\ud800-\udfff]", args.sentence):
        raise UserError("the sentence is not UTF-8 text: put it in a file, and give --input and --encoding")


def _check_all(args: Namespace, lines: Iterator[str]) -> None:
    sentences = (
        (tree.words() for tree in trees_in_lines(lines, args.input)) if args.trees else map(str.split, lines)
    )
    for number, words in enumerate(sentences, 1):
        check_length(len(list(words)), "words", number)


def _parser(args: Namespace) -> Parse:
    options = search_options(args)
    if args.model == BASELINE and not Path(BASELINE).is_dir():
        return lambda sentences, first_line: list(map(parsing.right_branching, sentences))
    parser = parsing.load_parser(args.model, args.device, args.precision)
    return functools.partial(parser.parse, **options)


def _parsed(run: Parse, blocks: Iterator[list[str]], tokenize: bool) -> Iterator[list[Tree | None]]:
    done = 0
    for lines in blocks:
        if not done and not tokenize:
            _check_input(lines)
        yield run(list(map(split_punctuation, lines)) if tokenize else lines, first_line=done + 1)
        done += len(lines)


def _check_input(lines: list[str]) -> None:
    def is_usual(pattern: str) -> bool:
        return sum(bool(re.search(pattern, line)) for line in lines) > sum(map(bool, lines)) / 2

    if is_usual(r"^\s*\(.*\(\S+ [^\s()]+\)\s*\)"):
        raise UserError("the input looks like trees, whose brackets would be parsed as words: add --trees")
    if is_usual(r"\w[.?!]\s*$"):
        log.warning("a treebank has punctuation as words of its own: add --tokenize for better trees")


def _reparsed(run: Parse, blocks: Iterator[list[str]], args: Namespace) -> Iterator[list[Tree | None]]:
    given = trees_in_lines(itertools.chain.from_iterable(blocks), input_name(args.input))
    done = 0
    while block := list(itertools.islice(given, 2000)):
        sentences = [[leaf for leaf in tree.leaves() if leaf.tag != TRACE] for tree in block]
        trees = run([" ".join(leaf.text for leaf in leaves) for leaves in sentences], first_line=done + 1)
        done += len(block)
        yield [
            tree and with_tags(tree, (leaf.tag for leaf in leaves))
            for tree, leaves in zip(trees, sentences, strict=True)
        ]


def _draw(tree: Tree | None, path: Path) -> None:
    from minitransformer.plots.fonts import without_glyph_warnings
    from minitransformer.plots.trees import draw_tree

    if tree is None:
        raise UserError("there is no tree to draw: give a sentence")
    with without_glyph_warnings():
        log.info(f"saved {save_figure(draw_tree(tree), path)}")


def score_trees(args: Namespace) -> None:
    encoding = encodings(args.encoding, filter(None, (args.gold, args.test, args.params)))
    parameters = COLLINS if args.params is None else read_parameters(args.params, encoding)
    gold, test = (
        read_parses(read_input(file, encoding), input_name(file)) for file in (args.gold, args.test)
    )
    origin = corpus_of_reference(args.gold)
    sentences = scoring.compare_files(gold, test, (input_name(args.gold), input_name(args.test)), parameters)
    summary = scoring.summarise(sentences, parameters)
    if left_out := [number for number, counts in enumerate(sentences, 1) if counts.status != scoring.SCORED]:
        log.warning(
            f"{len(left_out)} of {len(sentences)} sentences are not scored, which can raise F1: "
            f"{summary['skipped']} with no parse, and {summary['errors']} whose words differ once "
            f"punctuation is deleted by its tags. The first is sentence {left_out[0]}"
        )
    if args.json:
        summary |= {"seen_in_training": origin[0].seen_in_training(origin[1])} if origin else {}
        print(json.dumps(summary | ({"each": [c._asdict() for c in sentences]} if args.each else {})))
        return
    if args.each:
        _print_each(sentences)
    _print_summary(summary)
    if origin and (overlap := origin[0].overlap(origin[1])):
        print(overlap)


def _print_each(sentences: Sequence[scoring.Counts]) -> None:
    names = "sentence", "length", "status", "recall", "precision", *scoring.Counts._fields[2:]
    print(*names, sep="  ")
    for number, counts in enumerate(sentences, 1):
        shares = (f"{scoring.percent(counts.matched, whole):.2f}" for whole in (counts.gold, counts.test))
        cells = number, *counts[:2], *shares, *counts[2:]
        print(*(f"{cell:>{len(name)}}" for cell, name in zip(cells, names, strict=True)), sep="  ")
    print()


def _print_summary(summary: dict[str, Any]) -> None:
    short = summary["short"]
    print("all".rjust(25) + f"up to {short['max_words']} words".rjust(18))
    for key, value in summary.items():
        if key != "short" and (key != "tagging_accuracy" or value):  # 0 for a parser that gives no tags
            style = ".2f" if isinstance(value, float) else ""
            print(f"{key.replace('_', ' '):16}{value:>9{style}}{short[key]:>18{style}}")
