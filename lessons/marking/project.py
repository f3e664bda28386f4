"""`python project.py` in a pack: train a student's own Transformer, and say which parts were borrowed."""

import argparse
import inspect
import itertools
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from autograd import no_grad
from marking import pack
from marking.milestones import MILESTONES, route_calls
from marking.parts import run_text, source_text
from marking.reward import LABEL, REPLACEMENTS, passing, register
from marking.toolbox import Toolbox
from minitransformer import Config, UserError
from minitransformer.data import Corpus, batches, prepare_named
from minitransformer.data.batching import gather, plan_epoch
from minitransformer.data.symbols import END
from minitransformer.scoring import bleu, noise_margin

PROJECT = "ex99_project"
# The parts that are not ops, by the exercise that has each.
FUNCTIONS = {
    "causal_mask": "ex04_masks_and_heads",
    "padding_mask": "ex04_masks_and_heads",
    "positional_encoding": "ex05_embeddings_and_positions",
    "learning_rate": "ex08_loss_and_adam",
    "beam": "ex10_decoding",
} | dict.fromkeys(MILESTONES, PROJECT)
TOY = {"batch_tokens": 512, "warmup": 400, "steps": 800}
REAL = {"d_model": 128, "d_ff": 256, "dropout": 0.1, "batch_tokens": 1024, "warmup": 600, "steps": 1500}
TUNABLE = (
    "layers",
    "d_model",
    "d_ff",
    "heads",
    "dropout",
    "label_smoothing",
    "batch_tokens",
    "warmup",
    "steps",
)


class Result(NamedTuple):
    loss: float
    bleu: float
    outputs: list[str]


class Before:
    """`use`, but with one part as it is now. So that part's replacement can call it."""

    def __init__(self, use: Toolbox, name: str) -> None:
        vars(self).update({"_use": use, name: getattr(use, name)})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._use, name)


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Train your own Transformer, with borrowed parts if need be."
    )
    add = parser.add_argument
    add(
        "data", nargs="?", type=Path, help="a folder from `minitransformer prepare` (default: the toy corpus)"
    )
    add("--steps", type=int, help=f"(default: {TOY['steps']} on the toy corpus, and else {REAL['steps']})")
    add("--change", type=Path, metavar="FILE.py", help="an experiment: train without it, and with it")
    add("--seeds", type=int, help="how many runs of each (default: 1, and 3 with --change)")
    add("--sentences", type=int, default=200, help="how many to translate for BLEU (default: 200)")
    add("--test", action="store_true", help="score the test split, not the valid one. Do it once, at the end")
    return pack.run_command(lambda: _run(parser.parse_args()))


def _run(given: argparse.Namespace) -> int:
    if any(number is not None and number < 1 for number in (given.steps, given.seeds, given.sentences)):
        raise UserError("--steps, --seeds and --sentences must each be at least 1")
    arms: dict[str, dict[str, Any]]
    arms = {"as it is": {}} | ({given.change.name: _read_change(given.change)} if given.change else {})
    seeds, split = range(given.seeds or (3 if given.change else 1)), "test" if given.test else "valid"
    settings = (REAL if given.data else TOY) | ({"steps": given.steps} if given.steps else {})
    register()
    own = {name: passing(exercise)[name] for name, exercise in FUNCTIONS.items() if name in passing(exercise)}
    called: set[str] = set()
    results: dict[str, list[Result]] = {arm: [] for arm in arms}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        corpus = Corpus(given.data) if given.data else prepare_named("toy", Path(scratch, "data"))
        sources, references = corpus.text(split)
        for seed, arm in itertools.product(seeds, reversed(arms)):  # the change first, since it may fail
            chosen = settings | arms[arm].get("SETTINGS", {})
            config = Config.preset("toy", vocab_size=len(corpus.vocabulary), seed=seed, **chosen)
            use = assemble(config, own, arms[arm], called)
            _train(use, config, corpus, f"{arm}, seed {seed}")
            results[arm].append(_examine(use, corpus, split, given.sentences))
            for name in arms[arm].keys() - {"SETTINGS", "prepare"}:
                if f"changed {name}" not in called:
                    raise UserError(
                        f"nothing called use.{name}, so your change did nothing. Is its caller borrowed?"
                    )

    print(_credits(called), end="\n\n")
    for source, output, reference in zip(
        sources[:3], results["as it is"][0].outputs, references, strict=False
    ):
        print(f"  {source}\n  {output}\n" + ("" if output == reference else f"  (reference: {reference})\n"))
    rows = [[arm, seed, run.loss, run.bleu] for arm in arms for seed, run in enumerate(results[arm])]
    header = ["model", "seed", f"{split} loss", f"BLEU on the first {min(given.sentences, len(sources))}"]
    print(tabulate(rows, header, floatfmt=["", "", ".3f", ".1f"]))
    if given.change:
        print(f"\n{given.change.name} sets {', '.join(arms[given.change.name])}.")
    for score in ("loss", "bleu") if given.change else ():
        print(_verdict(score, *([getattr(run, score) for run in runs] for runs in results.values())))
    return 0


def _read_change(path: Path) -> dict[str, Any]:
    found = vars(run_text(source_text(path.read_bytes(), path), path))
    change = {
        name: thing
        for name, thing in found.items()
        if name == "SETTINGS" or (inspect.isfunction(thing) and thing.__code__.co_varnames[:1] == ("use",))
    }
    known = [name for name, part in vars(Toolbox).items() if callable(part) and not name.startswith("_")]
    for name in change.keys() - {"SETTINGS", "prepare", *known}:
        raise UserError(f"there is no use.{name} to replace: choose from {', '.join(known)}")
    for name in (found.keys() - change.keys()) & {"prepare", *known}:
        raise UserError(f"{name}, in {path}, must be a plain function whose first argument is `use`")
    if not change:
        raise UserError(f"{path} changes nothing: define SETTINGS, or a function such as attend(use, ...)")
    for key in change.get("SETTINGS", {}).keys() - TUNABLE:
        raise UserError(f"the project has no setting {key!r}: choose from {', '.join(TUNABLE)}")
    return change


def assemble(config: Config, own: dict[str, Any], change: dict[str, Any], called: set[str]) -> Toolbox:
    """The library's parts, then the student's over those, and then an experiment's."""
    use = Toolbox(config)

    def noted(label: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            called.add(label)
            return function(*arguments, **options)

        return call

    for name, function in own.items():
        if name in MILESTONES:
            route_calls(function)
        setattr(use, name, noted(name, partial(function, use) if name in MILESTONES else function))
    for name in change.keys() - {"SETTINGS", "prepare"}:
        setattr(use, name, noted(f"changed {name}", partial(change[name], Before(use, name))))
    if "prepare" in change:
        change["prepare"](use, use.w, np.random.default_rng(config.seed))
    return use


def _train(use: Toolbox, config: Config, corpus: Corpus, label: str) -> None:
    moments, stream = use.first_moments(), batches(corpus.split("train"), config.batch_tokens, config.seed)
    for step in (bar := tqdm(range(1, config.steps + 1), label, disable=None)):
        batch, _ = next(stream)
        loss = use.train_step(use.w, moments, batch.source, batch.target, step)
        if not np.isfinite(loss):
            raise UserError(f"the loss is {loss} at step {step} of {label}. Is the learning rate too high?")
        bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)


def _examine(use: Toolbox, corpus: Corpus, split: str, count: int) -> Result:
    use.keys, pairs, outputs = itertools.repeat(None), corpus.split(split), []
    sources, references = (side[:count] for side in corpus.text(split))
    with no_grad():
        sums = [use.plain_loss(*gather(pairs, rows)) for rows in plan_epoch(pairs, 1024, 0, 0)]
        for text in tqdm(sources, "translating", disable=None, leave=False):
            source = np.array([[*corpus.vocabulary.encode(text), END]])
            tokens = use.translate(use.w, source, source.size + 10, 4)
            outputs.append(corpus.vocabulary.decode([int(token) for token in tokens if token != END]))
    nats, total = np.sum(sums, axis=0)
    return Result(nats / total, bleu(outputs, references).bleu, outputs)


def _credits(called: set[str]) -> str:
    parts = [(one.exercise, one.function, LABEL in one.op.used) for one in REPLACEMENTS]
    parts += [(exercise, name, name in called) for name, exercise in FUNCTIONS.items()]
    rows = []
    for exercise, name, ran in sorted(parts, key=lambda part: part[0]):
        if exercise not in pack.exercise_names():
            whose = "borrowed: that exercise is not in this pack"
        elif name not in passing(exercise):
            whose = f"borrowed: see python check.py {int(exercise[2:4])}"
        else:
            whose = "yours" if ran else "yours, but nothing called it"
        rows.append([exercise[:4], name, whose])
    return tabulate(rows, ["exercise", "part", "whose"])


def _verdict(score: str, before: list[float], after: list[float]) -> str:
    gaps = [new - old for old, new in zip(before, after, strict=True)]  # a seed's two runs share their luck
    gap, margin = statistics.mean(gaps), noise_margin(gaps, runs=sys.maxsize)  # against an exact 0
    said = f"The change moves the mean {score.replace('bleu', 'BLEU')} by {gap:+.3f}."
    if margin is None:
        return f"{said} One seed cannot tell that from luck."
    reading = "that is an effect" if abs(gap) > margin else "it may be luck"
    return f"{said} Luck gives up to {margin:.3f} either way, so {reading}."
