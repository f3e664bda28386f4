"""What the commands for trees do."""

import functools
import itertools
import logging
import re
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from minitransformer import parsing
from minitransformer.cli import streams
from minitransformer.cli.flags import BASELINE
from minitransformer.cli.settings import search_options
from minitransformer.cli.streams import encodings, input_name, read_input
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
    if args.sentence is not None and args.input is not None:
        raise UserError("give either a SENTENCE or --input, not both")
    if args.sentence and re.search("[\ud800-\udfff]", args.sentence):
        raise UserError("the sentence is not UTF-8 text: put it in a file, and give --input and --encoding")
    picture = args.draw and checked_output(args.draw, STILL, filter(None, (args.input, args.output)))
    run = _parser(args)
    encoding = encodings(args.encoding, [args.input])
    if args.sentence is None:
        blocks = streams.input_blocks(
            args.input, encoding, args.output, functools.partial(_check_lengths, args)
        )
    else:
        blocks = iter([[args.sentence]])
    first: Tree | None = None
    with streams.open_output(args.output, args.input) as output:
        for trees in _reparsed(run, blocks, args) if args.trees else _parsed(run, blocks, args.tokenize):
            streams.print_lines((tree or "" for tree in trees), output)
            first = first or next(filter(None, trees), None)
    if picture:
        from minitransformer.plots.trees import draw_tree  # matplotlib is slow to import

        if first is None:
            raise UserError("there is no tree to draw: give a sentence")
        log.info(f"saved {save_figure(draw_tree(first), picture)}")


def _check_lengths(args: Namespace, lines: Iterator[str]) -> None:
    sentences = map(Tree.words, trees_in_lines(lines, args.input)) if args.trees else map(str.split, lines)
    for number, words in enumerate(sentences, 1):
        check_length(len(words), "words", number)


def _parser(args: Namespace) -> Parse:
    options = search_options(args)
    if args.model == BASELINE and not Path(BASELINE).is_dir():
        return lambda sentences, first_line: list(map(parsing.right_branching, sentences))
    parser = parsing.load_parser(args.model, args.device, args.precision, args.model_class)
    return functools.partial(parser.parse, **options)


def _parsed(run: Parse, blocks: Iterator[list[str]], tokenize: bool | None) -> Iterator[list[Tree | None]]:
    for first_line, lines in streams.numbered(blocks):
        if first_line == 1 and _most_match(r"^\s*\(.*\(\S+ [^\s()]+\)\s*\)", lines) and not tokenize:
            raise UserError("the input looks like trees, whose brackets would count as words: add --trees")
        if first_line == 1 and tokenize is None and _most_match(r"\w[.?!]\s*$", lines):
            log.info("punctuation is split from the words, as in a treebank. --no-tokenize leaves it")
            tokenize = True
        yield run(list(map(split_punctuation, lines)) if tokenize else lines, first_line=first_line)


def _most_match(pattern: str, lines: list[str]) -> bool:
    return sum(bool(re.search(pattern, line)) for line in lines) > sum(map(bool, lines)) / 2


def _reparsed(run: Parse, blocks: Iterator[list[str]], args: Namespace) -> Iterator[list[Tree | None]]:
    given = trees_in_lines(itertools.chain.from_iterable(blocks), input_name(args.input))
    for first_line, block in streams.numbered(iter(lambda: list(itertools.islice(given, 2000)), [])):
        sentences = [[leaf for leaf in tree.leaves() if leaf.tag != TRACE] for tree in block]
        trees = run([" ".join(leaf.text for leaf in leaves) for leaves in sentences], first_line=first_line)
        yield [
            tree and with_tags(tree, (leaf.tag for leaf in leaves))
            for tree, leaves in zip(trees, sentences, strict=True)
        ]


def score_trees(args: Namespace) -> None:
    encoding = encodings(args.encoding, filter(None, (args.gold, args.test, args.params)))
    parameters = COLLINS if args.params is None else read_parameters(args.params, encoding)
    gold, test = (read_parses(read_input(f, encoding), input_name(f)) for f in (args.gold, args.test))
    names, origin = (input_name(args.gold), input_name(args.test)), streams.corpus_of_reference(args.gold)
    sentences = scoring.compare_files(gold, test, names, parameters)
    summary = scoring.summarise(sentences, parameters)
    if left_out := [number for number, counts in enumerate(sentences, 1) if counts.status != scoring.SCORED]:
        log.warning(
            f"{len(left_out)} of {len(sentences)} sentences are not scored, which can raise F1: "
            f"{summary['skipped']} with no parse, and {summary['errors']} whose words differ once "
            f"punctuation is deleted by its tags. The first is sentence {left_out[0]}"
        )
    text = _summary_table(summary)
    if args.each:
        summary["each"] = [counts._asdict() for counts in sentences]
        text = f"{_sentence_table(sentences)}\n\n{text}"
    streams.show_score(summary, text, origin, args.json)


def _sentence_table(sentences: Sequence[scoring.Counts]) -> str:
    header = "sentence", "length", "status", "recall", "precision", *scoring.Counts._fields[2:]
    rows = []
    for number, counts in enumerate(sentences, 1):
        recall, precision = (scoring.percent(counts.matched, whole) for whole in (counts.gold, counts.test))
        rows.append([number, counts.length, counts.status, recall, precision, *counts[2:]])
    return tabulate(rows, header, "plain", floatfmt=".2f")


def _summary_table(summary: dict[str, Any]) -> str:
    short, rows = summary["short"], []
    for key, value in summary.items():
        if key != "short" and (key != "tagging_accuracy" or value):  # 0 for a parser that gives no tags
            style = ".2f" if isinstance(value, float) else ""  # by the row, and tabulate goes by the column
            rows.append([key.replace("_", " "), format(value, style), format(short[key], style)])
    header = "", "all", f"up to {short['max_words']} words"
    return tabulate(rows, header, "plain", disable_numparse=True, colalign=("left", "right", "right"))
