"""The commands that translate, and that score translations."""

import importlib.util
import logging
from argparse import Namespace
from typing import Any

from minitransformer import data, decoding, scoring
from minitransformer.cli import streams
from minitransformer.cli.settings import search_options
from minitransformer.cli.streams import encodings, input_name, read_input
from minitransformer.data.text import held, side_by_side
from minitransformer.scoring.moses_bleu import paper_tokeniser
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

_OTHER_BLEUS = {
    "paper": (scoring.paper_bleu, "The paper's BLEU (tokenised, compounds split)"),
    "lowercase": (scoring.lowercase_bleu, "Lower-cased, Moses-tokenised BLEU"),
}


def translate(args: Namespace) -> None:
    options = search_options(args) | {"split": not args.whole_lines}
    encoding = encodings(args.encoding, [args.input])
    translator = decoding.load(args.model, args.device, args.precision, args.model_class)
    with streams.open_output(args.output, args.input) as output:
        blocks = streams.input_blocks(args.input, encoding, args.output, translator.check)
        for first_line, lines in streams.numbered(blocks):
            streams.print_lines(translator.translate(lines, first_line=first_line, **options), output)


def evaluate(args: Namespace) -> None:
    translator = decoding.load(args.model, args.device, args.precision, args.model_class)
    corpus = data.Corpus(args.data)
    sources, references = corpus.text(args.split)
    if args.paper is None and corpus.name == "wmt14":
        if importlib.util.find_spec("sacremoses"):
            args.paper = corpus.index["pair"].partition("-")[2]
        else:
            log.warning("for the paper's kind of BLEU as well, run `pip install sacremoses`")
    for language in {args.paper, args.lowercase} - {None}:
        paper_tokeniser(language)  # so that a fault shows before the work
    with streams.open_output(args.output) as output:
        outputs = translator.translate(sources, split=False, **search_options(args))
        if args.output:
            streams.print_lines(outputs, output)
    more = {"split": args.split, "sentences": len(sources), "beam": args.beam, "alpha": args.alpha}
    _show_scores(outputs, references, args, more, (corpus, args.split))


def score(args: Namespace) -> None:
    files = args.hypotheses, args.references
    encoding = encodings(args.encoding, files)
    if files == ("-", "-"):
        raise UserError("only one of HYP and REF can be standard input: put the other in a file")
    names = input_name(files[0]), input_name(files[1])
    outputs, references = (held(read_input(file, encoding), input_name(file)) for file in files)
    pairs = list(side_by_side(outputs, references, names))
    origin = streams.corpus_of_reference(args.references)
    _show_scores([pair[0] for pair in pairs], [pair[1] for pair in pairs], args, {}, origin)


def _show_scores(
    outputs: list[str], references: list[str], args: Namespace, more: dict[str, Any], origin: streams.Origin
) -> None:
    def marked(score: scoring.Score) -> scoring.Score:
        return score.of_split(*origin) if origin else score

    usual = marked(scoring.bleu(outputs, references, args.tokenize))
    facts, lines = usual._asdict() | more, [f"BLEU {usual.bleu:.2f}  {usual.details}", usual.signature]
    for flag, (measure, title) in _OTHER_BLEUS.items():
        if (language := getattr(args, flag)) is not None:
            other = marked(measure(outputs, references, language))
            facts[flag] = other._asdict()
            lines += [f"{title} {other.bleu:.2f}", other.signature]
    streams.show_score(facts, "\n".join(lines), origin, args.json)
