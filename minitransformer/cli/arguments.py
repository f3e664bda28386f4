"""The commands and their flags."""

import argparse
import re
from typing import Any

from minitransformer import __version__
from minitransformer.cli import ablation, parsing
from minitransformer.cli.flags import (
    Parser,
    add_command,
    add_device,
    add_encoding,
    add_json,
    add_precision,
    add_threads,
)


def make_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="minitransformer",
        description='The Transformer of "Attention Is All You Need", from scratch. Start with `demo`.',
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"minitransformer {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_flags) in _COMMANDS.items():
        module = "pictures" if name in ("plot", "attention") else "commands"
        add_flags(add_command(commands, name, summary, f"{module}.{name}"))
    ablation.add_commands(commands)
    parsing.add_commands(commands)
    return parser


def _demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="keep the run here, and its corpus in DIR/data")


def _prepare(parser: argparse.ArgumentParser) -> None:
    corpora = parser.add_subparsers(dest="corpus", required=True, metavar="CORPUS")
    summaries = {
        "toy": "English to German from a small grammar; needs no network",
        "multi30k": "29,000 captions of photographs, in en, de and fr",
        "tatoeba": "short everyday sentences, in English and many other languages",
        "wmt14": "the paper's data: 4.5M pairs for en-de, 36M for en-fr",
        "files": "your own text",
    }
    for name, summary in summaries.items():
        corpus = add_command(corpora, name, summary, "commands.prepare")
        corpus.add_argument("--out", required=True, metavar="DATA", help="the folder to make")
        size = corpus.add_mutually_exclusive_group()
        size.add_argument(
            "--vocab-size", type=int, metavar="N", help="default 8000; toy 600; wmt14 the paper's"
        )
        size.add_argument(
            "--vocab-from", metavar="MODEL", help="use this model's vocabulary, to train it further"
        )
        if name == "files":
            _files(corpus)
        else:
            corpus.add_argument("--pair", default="en-de", help="source and target language (default en-de)")
            corpus.add_argument(
                "--from", dest="folder", metavar="DIR", help="read from here; download nothing"
            )
    parsing.add_corpora(corpora)


def _files(parser: argparse.ArgumentParser) -> None:
    for split, summary in {
        "train": "SRC TGT, with a sentence a line, or one table, JSON Lines or TMX file. Repeat it for more",
        "valid": "the same; by default a few training pairs are set aside",
        "test": "the same; by default there is no test split",
    }.items():
        parser.add_argument(
            f"--{split}", action="append", nargs="+", metavar="FILE", required=split == "train", help=summary
        )
    parser.add_argument("--pair", help="the languages, as in en-de (default: from file names or a header)")
    add_encoding(parser)
    table = parser.add_argument_group("tables (worked out from the file by default)")
    table.add_argument("--delimiter", type=_delimiter, metavar="CHAR", help="a character, ||| or `tab`")
    table.add_argument("--columns", type=_column, nargs=2, metavar=("SRC", "TGT"), help="from 1, or by name")
    header = table.add_mutually_exclusive_group().add_argument
    header("--header", action="store_const", const=True, help="the first row is a header")
    header("--no-header", action="store_const", const=False, dest="header", help="the first row is a pair")


def _train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="a folder that `prepare` made")
    add("--out", required=True, metavar="RUN", help="the folder for the log, the checkpoints and the model")
    add("--preset", help="toy, tiny, base or big (default: toy for the toy corpus, otherwise tiny)")
    add("--config", metavar="FILE", help="a TOML file of settings, which --set overrides")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting")
    add("--steps", type=int, metavar="N", help="stop at this step, counted across resumes")
    add("--minutes", type=float, metavar="M", help="stop after this long, counted across resumes")
    add(
        "--seed", type=int, metavar="S", help="for the weights, the order of the data and dropout (default 0)"
    )
    add("--resume", action="store_true", help="go on from RUN's newest checkpoint")
    add("--init-from", metavar="MODEL", help="start a new run from this model's weights")
    add_threads(parser)
    add("--gpus", type=int, default=0, metavar="N", help="a process for each; 1 is the same as --device cuda")
    add("--rank-timeout", type=float, default=600, metavar="S", help="give up on a silent rank (default 600)")
    add_device(parser)


def _translate(parser: argparse.ArgumentParser) -> None:
    _search(parser)
    parser.add_argument("--input", metavar="FILE", help="default: standard input")
    parser.add_argument("--output", metavar="FILE", help="default: standard output")
    parser.add_argument("--whole-lines", action="store_true", help="do not split a line into its sentences")
    add_encoding(parser)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    _search(parser)
    parser.add_argument("data", metavar="DATA", help="a folder that `prepare` made")
    parser.add_argument("--split", default="test", choices=("valid", "test"), help="default test")
    parser.add_argument("--output", metavar="FILE", help="keep the translations here")
    _scoring(parser)


def _score(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "hypotheses", metavar="HYP", help="the translations, one a line; - for standard input"
    )
    parser.add_argument("references", metavar="REF", help="the references, one a line")
    add_encoding(parser)
    _scoring(parser)


def _average(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--last", type=int, default=5, metavar="K", help="how many checkpoints (default 5)")
    parser.add_argument("--float16", action="store_true", help="store the weights in half the space")
    parser.add_argument("--out", required=True, metavar="MODEL", help="the folder to make")


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder, a run's, or en-de-tiny")
    parser.add_argument("--format", default="ctranslate2", choices=("ctranslate2",))
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to make")


def _info(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DATA|RUN|MODEL")
    add_json(parser)


def _plot(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a folder that `train` made, or is still filling")
    add("--out", default="curves.png", metavar="FILE", help="a .png or an .svg (default curves.png)")
    add("--x", default="steps", choices=("steps", "tokens", "minutes"), help="the x axis (default steps)")


def _attention(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's folder, a run's, or en-de-tiny")
    add("sentence", metavar="SENTENCE", help="in quotes")
    add(
        "--out", default="attention.html", metavar="FILE", help=".png, .svg or .html (default attention.html)"
    )
    add("--translation", metavar="TEXT", help="in place of the model's own")
    add = parser.add_argument_group(
        "what to draw (an .html page holds everything, and opens at this)"
    ).add_argument
    add("--kind", nargs="+", choices=("encoder", "decoder", "cross"), help="default: encoder cross")
    for name, default in (("layer", "the last but one for --style both, otherwise all"), ("head", "all")):
        summary = f"counted from 0, as in 0,2 or 0-3 (default: {default})"
        add(f"--{name}s", f"--{name}", nargs="+", action=_Numbers, metavar="N", help=summary)
    add("--style", default="both", choices=("both", "heat-maps", "lines"), help="default both")
    add("--word", help="single out this word, as the paper's figures do")


class _Numbers(argparse.Action):
    """Whole numbers and ranges, with spaces or commas between them."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        numbers = list(getattr(namespace, self.dest) or [])
        for item in " ".join(values).replace(",", " ").split():
            match = re.fullmatch(r"(-?\d{1,4})(?:-(\d{1,4}))?", item)
            if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
                raise argparse.ArgumentError(self, f"give numbers such as 0,2 or 0-3, not {item!r}")
            numbers += span
        setattr(namespace, self.dest, numbers)


def _search(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's folder, a run's, or en-de-tiny")
    add("--beam", type=int, default=4, metavar="K", help="1 is greedy search (default 4)")
    add("--alpha", type=float, default=0.6, metavar="A", help="the length penalty (default 0.6)")
    add("--batch-size", type=int, default=64, metavar="N", help="sentences at a time (default 64)")
    add_threads(parser)
    add_device(parser)
    add_precision(parser)


def _scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tokenize", choices=("13a", "intl", "zh", "char", "none"), help="default: to suit the script"
    )
    summary = "also give the paper's tokenised, compound-split BLEU, for output in this language, such as de"
    parser.add_argument("--paper", metavar="LANG", help=summary)
    summary = "also give the lower-cased, Moses-tokenised BLEU that is published for Multi30k"
    parser.add_argument("--lowercase", metavar="LANG", help=summary)
    add_json(parser)


def _column(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _delimiter(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t"}.get(text, text)
    if text != "|||" and (len(text) != 1 or text in '"\r\n '):
        raise argparse.ArgumentTypeError("give one character, such as ';', or the word tab")
    return text


_COMMANDS = {
    "demo": ("Train on a toy corpus for about a minute, and translate unseen sentences.", _demo),
    "selftest": ("Check every op on this machine, train the toy model, and time a step of base.", add_device),
    "prepare": ("Learn a vocabulary, and turn a corpus into tokens.", _prepare),
    "train": ("Train a model on a prepared corpus.", _train),
    "translate": ("Translate text, one line out for each line in.", _translate),
    "evaluate": ("Translate a split of a corpus, and give its BLEU.", _evaluate),
    "score": ("Give the BLEU of a file of translations.", _score),
    "average": ("Average a run's last checkpoints into a model.", _average),
    "export": ("Write a model in the format of CTranslate2.", _export),
    "info": ("Describe a corpus, a run or a model.", _info),
    "plot": ("Draw the loss, validation loss, learning rate and speed of runs.", _plot),
    "attention": ("Draw what a model attends to in a sentence.", _attention),
}
