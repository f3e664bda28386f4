"""The commands that translate, and that score translations."""

import importlib.util
import json
import logging
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from minitransformer import data, decoding, scoring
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
from minitransformer.data.text import held, side_by_side
from minitransformer.scoring.moses_bleu import paper_tokeniser
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)


def translate(args: Namespace) -> None:
    options = search_options(args) | {"split": not args.whole_lines}
    encoding = encodings(args.encoding, [args.input])
    with open_output(args.output, args.input) as output:
        translator = decoding.load(args.model, args.device, args.precision)
        done = 0
        for lines in input_blocks(args.input, encoding, args.output, translator.check):
            print_lines(translator.translate(lines, first_line=done + 1, **options), output)
            done += len(lines)


def evaluate(args: Namespace) -> None:
    translator = decoding.load(args.model, args.device, args.precision)
    corpus = data.Corpus(args.data)
    sources, references = corpus.text(args.split)
    if args.paper is None and corpus.name == "wmt14":
        if importlib.util.find_spec("sacremoses"):
            args.paper = corpus.index["pair"].partition("-")[2]
        else:
            log.warning("for the paper's kind of BLEU as well, run `pip install sacremoses`")
    for language in {args.paper, args.lowercase} - {None}:
        paper_tokeniser(language)  # so that a fault shows before the work
    with open_output(args.output) as output:
        outputs = translator.translate(sources, split=False, **search_options(args))
        if args.output:
            print_lines(outputs, output)
    more = {"split": args.split, "sentences": len(sources), "beam": args.beam, "alpha": args.alpha}
    _show_scores(outputs, references, args, more, (corpus, args.split))


def score(args: Namespace) -> None:
    files = args.hypotheses, args.references
    names, encoding = (input_name(files[0]), input_name(files[1])), encodings(args.encoding, files)
    if files == ("-", "-"):
        raise UserError("only one of HYP and REF can be standard input: put the other in a file")
    outputs, references = (held(read_input(file, encoding), input_name(file)) for file in files)
    pairs = list(side_by_side(outputs, references, names))
    origin = corpus_of_reference(args.references)
    _show_scores([pair[0] for pair in pairs], [pair[1] for pair in pairs], args, {}, origin)


def _show_scores(
    outputs: list[str],
    references: list[str],
    args: Namespace,
    more: Mapping[str, Any],
    origin: tuple[data.Corpus, str] | None,
) -> None:
    """`origin` is the corpus and the split that the references are from."""

    def marked(score: scoring.Score) -> scoring.Score:
        return score.of_split(*origin) if origin else score

    result = marked(scoring.bleu(outputs, references, args.tokenize))
    kinds = {
        "paper": (scoring.paper_bleu, "The paper's BLEU (tokenised, compounds split)"),
        "lowercase": (scoring.lowercase_bleu, "Lower-cased, Moses-tokenised BLEU"),
    }
    others = {
        kind: marked(measure(outputs, references, language))
        for kind, (measure, _) in kinds.items()
        if (language := getattr(args, kind)) is not None
    }
    if args.json:
        more = {**more, "seen_in_training": origin[0].seen_in_training(origin[1])} if origin else more
        print(
            json.dumps({**result._asdict(), **more, **{kind: one._asdict() for kind, one in others.items()}})
        )
        return
    print(f"BLEU {result.bleu:.2f}  {result.details}\n{result.signature}")
    for kind, other in others.items():
        print(f"{kinds[kind][1]} {other.bleu:.2f}\n{other.signature}")
    if origin and (overlap := origin[0].overlap(origin[1])):
        print(overlap)
