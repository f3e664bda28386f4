"""The commands that make and describe corpora, runs and models."""

import logging
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from minitransformer import data, decoding, parsing, training
from minitransformer.cli.settings import pick, training_options
from minitransformer.cli.streams import encodings, show
from minitransformer.data.corpus import INDEX_FILE
from minitransformer.model import Transformer
from minitransformer.model.trained_on import TrainedOn
from minitransformer.pretrained.hub import is_name
from minitransformer.runs import run_folder
from minitransformer.runs.recipe import Recipe
from minitransformer.stored.export import export_ctranslate2
from minitransformer.stored.models import (
    BEST_IN_RUN,
    CONFIG_FILE,
    MODEL_IN_RUN,
    RECIPE_FILE,
    load_model,
    locate,
    read_weights,
)
from minitransformer.stored.opening import class_of, open_model, open_vocabulary
from minitransformer.system.errors import UserError
from minitransformer.training.checkpoints import checkpoint_step, list_checkpoints
from minitransformer.training.parallel import find_group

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


def prepare(args: Namespace) -> None:
    vocabulary = args.vocab_size if args.vocab_from is None else open_vocabulary(args.vocab_from)
    options = {"vocabulary": vocabulary, **pick(args, *{"notation", "pair"} & vars(args).keys())}
    if args.corpus == "files":
        table = data.TableFormat(args.delimiter, args.columns and tuple(args.columns), args.header)
        files = args.train, args.valid, args.test
        encoding = encodings(args.encoding, (file for split in files for one in split or [] for file in one))
        corpus = data.prepare_files(args.out, *files, encoding=encoding, table=table, **options)
    elif args.corpus in ("trees", "text"):
        files = args.train, args.valid, args.test
        encoding = encodings(args.encoding, (file for split in files for file in split or []))
        prepare_them = parsing.prepare_trees if args.corpus == "trees" else data.prepare_text
        corpus = prepare_them(args.out, *files, encoding=encoding, **options)
    elif args.corpus == "craft":
        corpus = parsing.prepare_craft(args.out, folder=args.folder, **options)
    elif args.corpus == "wsj":
        corpus = parsing.prepare_wsj(args.out, args.folder, **options)
    else:
        corpus = data.prepare_named(args.corpus, args.out, folder=args.folder, **options)
    show(_describe(corpus), as_json=False)


def train(args: Namespace) -> None:
    with find_group().failing_together():
        own = "minutes", "stop_after", "seed", "resume", "init_from", "rank_timeout", "tensorboard"
        settings, options = training_options(args, *own)
    training.train(args.data, args.out, settings, **options)


def average(args: Namespace) -> None:
    steps = training.average(args.run, args.out, args.last, float16=args.float16, model=args.model_class)
    print(f"{args.out} is the average of steps {', '.join(map(str, steps))}")


def export(args: Namespace) -> None:
    if args.model_class is None and (kind := class_of(args.model)) is not Transformer:
        raise UserError(f"{args.model} is a {kind.__name__}, and only the paper's model can be exported")
    limit = export_ctranslate2(args.model, args.out, args.model_class)
    print(f"saved {args.out}, for ctranslate2.Translator. A sentence may have up to {limit} tokens there")


def info(args: Namespace) -> None:
    folder, kind = locate(args.folder), class_of(args.folder, args.model_class)
    if (folder / RECIPE_FILE).is_file():
        config = Recipe.load(folder, kind).config
        steps = [checkpoint_step(path) for path in list_checkpoints(folder)]
        last, best = (
            read_weights(path)[1].trained_on.steps if path.is_dir() else None  # so that any damage shows
            for path in (folder / MODEL_IN_RUN, folder / BEST_IN_RUN)
        )
        trained_on = TrainedOn() if last is best is None else load_model(folder, model=kind)[0].trained_on
        facts = {
            "kind": "run",
            "step": max(steps, default=last or 0),
            "best_step": best,
            "checkpoints": steps,
        }
    elif (folder / INDEX_FILE).is_file():
        return show(_describe(data.Corpus(folder)), args.json)
    elif is_name(args.folder) or (folder / CONFIG_FILE).is_file() or (folder / MODEL_IN_RUN).is_dir():
        model = open_model(args.folder, model=kind)[0]
        config, trained_on, facts = model.config, model.trained_on, {"kind": "model"}
    else:
        raise UserError(f"{folder} is no corpus, run or model: give a folder that minitransformer made")
    facts |= {
        "class": kind.__name__,
        "languages": trained_on.languages,
        "length_ratio": trained_on.length_ratio,
        "alpha": trained_on.alpha,
    }
    show({**facts, "parameters": kind.count_parameters(config), "config": config.to_dict()}, args.json)


def _describe(corpus: data.Corpus) -> dict[str, Any]:
    splits = {name: corpus.split(name) for name in corpus.pairs}  # so that any damage shows
    for name in splits.keys() - {"train"}:
        corpus.text(name)
    sides = ["target"] if corpus.name == "text" else ["source", "target"]
    return {
        "kind": "data",
        "name": corpus.name,
        "languages": corpus.languages,
        "vocab_size": len(corpus.vocabulary),
        "pairs": corpus.pairs,
        "train_tokens": {side: len(getattr(splits["train"], side).tokens) for side in sides},
        "dropped": corpus.index["dropped"],
        "seen_in_training": corpus.index.get("seen_in_training"),
    }
