"""One function for each command. Results go to standard output, and all else to standard error."""

import importlib.util
import json
import logging
import sys
import tempfile
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from minitransformer import data, decoding, training
from minitransformer.cli.settings import read_preset_and_settings
from minitransformer.cli.streams import (
    corpus_of_reference,
    describe_corpus,
    encodings,
    input_blocks,
    input_name,
    open_output,
    print_lines,
    read_input,
    show,
)
from minitransformer.data.corpus import INDEX_FILE
from minitransformer.data.text import held, side_by_side
from minitransformer.decoding.batches import check_search
from minitransformer.decoding.moses_bleu import paper_tokeniser
from minitransformer.model.export import export_ctranslate2
from minitransformer.model.files import CONFIG_FILE, MODEL_IN_RUN, load_model, locate
from minitransformer.model.trained_on import TrainedOn
from minitransformer.model.weights import count_parameters
from minitransformer.system.errors import UserError
from minitransformer.training import run_folder
from minitransformer.training.checkpoints import checkpoint_step, list_checkpoints
from minitransformer.training.parallel import find_group
from minitransformer.training.recipe import RECIPE_FILE, Recipe

log = logging.getLogger(__name__)


def demo(args: Namespace) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        run = Path(args.out or scratch)
        again = (run / "data" / INDEX_FILE).exists()
        if run_folder.is_taken(run) and not again:
            raise UserError(f"{run} already holds a run, a model or a corpus: choose another --out")
        corpus = data.Corpus(run / "data") if again else data.prepare_named("toy", run / "data")
        if corpus.name != "toy":
            raise UserError(f"{corpus.folder} holds another corpus: choose another --out")
        model = training.train(corpus, run, preset="toy", resume=again)
        sources, references = corpus.text("test")
    outputs = decoding.Translator(model, corpus.vocabulary).translate(sources)
    print("Sentences that the model has never seen:\n")
    for source, output, reference in list(zip(sources, outputs, references, strict=True))[:6]:
        print(
            f"  {source}\n  {output}" + ("\n" if output == reference else f"\n  (should be: {reference})\n")
        )
    right = sum(output == reference for output, reference in zip(outputs, references, strict=True))
    print(f"{right} of {len(sources)} exactly right ({right / len(sources):.1%})")
    log.info(f"try your own: minitransformer translate {run}" if args.out else "--out DIR keeps the model")


def selftest(args: Namespace) -> None:
    from minitransformer.experiments.selftest import report

    if failures := report(args.device, lambda line: print(line, flush=True)):
        raise UserError(f"{failures} of the checks failed: please report this, with the lines above")


def prepare(args: Namespace) -> None:
    vocabulary = args.vocab_size if args.vocab_from is None else load_model(args.vocab_from)[1]
    if args.corpus == "files":
        table = data.TableFormat(args.delimiter, args.columns and tuple(args.columns), args.header)
        files = args.train, args.valid, args.test
        encoding = encodings(args.encoding, (file for split in files for one in split or [] for file in one))
        corpus = data.prepare_files(
            args.out, *files, vocabulary=vocabulary, encoding=encoding, table=table, pair=args.pair
        )
    else:
        corpus = data.prepare_named(
            args.corpus, args.out, pair=args.pair, folder=args.folder, vocabulary=vocabulary
        )
    show(describe_corpus(corpus), as_json=False)


def train(args: Namespace) -> None:
    with find_group().failing_together():
        preset, settings = read_preset_and_settings(args)
    training.train(
        args.data,
        args.out,
        settings,
        preset=preset,
        steps=args.steps,
        minutes=args.minutes,
        seed=args.seed,
        resume=args.resume,
        init_from=args.init_from,
        threads=args.threads,
        device=args.device,
        gpus=args.gpus,
        rank_timeout=args.rank_timeout,
    )


def translate(args: Namespace) -> None:
    search = args.beam, args.alpha, args.batch_size
    check_search(*search, args.threads)
    encoding = encodings(args.encoding, [args.input])
    with open_output(args.output, args.input) as output:
        translator = decoding.load(args.model, args.device, args.precision)
        if args.input in (None, "-") and sys.stdin.isatty():
            log.info("Type a sentence and press Enter. Ctrl-C ends.")
        options = {"split": not args.whole_lines, "progress": True, "threads": args.threads}
        done = 0
        for lines in input_blocks(args.input, encoding, args.output, translator.check):
            print_lines(translator.translate(lines, *search, first_line=done + 1, **options), output)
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
        outputs = translator.translate(
            sources, args.beam, args.alpha, args.batch_size, split=False, progress=True, threads=args.threads
        )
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


def average(args: Namespace) -> None:
    steps = training.average(args.run, args.out, args.last, float16=args.float16)
    print(f"{args.out} is the average of steps {', '.join(map(str, steps))}")


def export(args: Namespace) -> None:
    export_ctranslate2(args.model, args.out)
    print(f"saved {args.out}, for ctranslate2.Translator")


def info(args: Namespace) -> None:
    folder = locate(args.folder)
    if (folder / RECIPE_FILE).is_file():
        config, steps = (
            Recipe.load(folder).config,
            [checkpoint_step(path) for path in list_checkpoints(folder)],
        )
        trained_on = load_model(folder)[0].trained_on if (folder / MODEL_IN_RUN).is_dir() else TrainedOn()
        facts = {"kind": "run", "step": max(steps, default=trained_on.steps), "checkpoints": steps}
    elif (folder / INDEX_FILE).is_file():
        return show(describe_corpus(data.Corpus(folder)), args.json)
    elif (folder / CONFIG_FILE).is_file() or (folder / MODEL_IN_RUN).is_dir():
        model = load_model(folder)[0]
        config, trained_on, facts = model.config, model.trained_on, {"kind": "model"}
    else:
        raise UserError(f"{folder} is no corpus, run or model: give a folder that minitransformer made")
    facts |= {"languages": trained_on.languages, "length_ratio": trained_on.length_ratio}
    show({**facts, "parameters": count_parameters(config), "config": config.to_dict()}, args.json)


def _show_scores(
    outputs: list[str],
    references: list[str],
    args: Namespace,
    more: Mapping[str, Any],
    origin: tuple[data.Corpus, str] | None,
) -> None:
    """`origin` is the corpus and the split that the references are from."""

    def marked(score: decoding.Score) -> decoding.Score:
        return score.of_split(*origin) if origin else score

    result = marked(decoding.bleu(outputs, references, args.tokenize))
    kinds = {
        "paper": (decoding.paper_bleu, "The paper's BLEU (tokenised, compounds split)"),
        "lowercase": (decoding.lowercase_bleu, "Lower-cased, Moses-tokenised BLEU"),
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
