"""`train`: check the request, start or resume the run, and hand it to the trainer."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from minitransformer import storage
from minitransformer.data import Corpus
from minitransformer.devices import CPU, open_device
from minitransformer.errors import UserError
from minitransformer.machine import core_count
from minitransformer.model import Config, Transformer
from minitransformer.model.config import checked_settings
from minitransformer.model.files import load_model, locate
from minitransformer.training import run_folder
from minitransformer.training.adam import Adam
from minitransformer.training.checkpoints import Progress, newest_checkpoint
from minitransformer.training.display import Display
from minitransformer.training.gpu_worker import GpuWorker
from minitransformer.training.memory import piece_tokens_on_gpu
from minitransformer.training.recipe import RECIPE_FILE, Recipe, new_config, resumed_config
from minitransformer.training.signals import deferred_signals
from minitransformer.training.trainer import Trainer, has_arrived
from minitransformer.training.workers import Workers, choose_workers

log = logging.getLogger(__name__)


def train(
    data: storage.PathLike | Corpus,
    out: storage.PathLike,
    config: Config | Mapping[str, Any] | None = None,
    *,
    preset: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    resume: bool = False,
    init_from: storage.PathLike | None = None,
    threads: int | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> Transformer:
    """Train on a prepared corpus, keep the run in the folder `out`, and return the model.

    `config` is a whole Config, or the settings that differ from `preset`. The corpus decides vocab_size.
    `steps` and `minutes` count from the run's start, across resumes. `progress=False` prints nothing.
    """
    corpus, folder = data if isinstance(data, Corpus) else Corpus(data), Path(out)
    for name, limit in {"steps": steps, "minutes": minutes, "threads": threads}.items():
        if limit is not None and not 0 < limit < math.inf:
            raise UserError(f"{name} must be above 0, not {limit}")
    threads = threads or core_count()
    settings = _settings(config, seed, corpus)
    origin = None if init_from is None else str(locate(init_from).resolve())

    def plan() -> tuple[Recipe, Recipe | None]:
        if resume and (folder / RECIPE_FILE).exists():
            stored = Recipe.load(folder)
            return _resumed_recipe(stored, corpus, preset, settings, origin, steps, minutes), stored
        if run_folder.is_taken(folder):
            cure = "add --resume to go on with it, or " if (folder / RECIPE_FILE).exists() else ""
            raise UserError(f"{folder} already holds a run or a model: {cure}choose another --out")
        return _new_recipe(corpus, preset, settings, origin, steps, minutes), None

    _check(plan()[0].config, corpus, threads, device)  # before anything is written
    with run_folder.locked(folder):
        recipe, stored = plan()  # again, now that nobody else can change the folder
        if resume and not stored:
            log.warning(f"{folder} holds no run to resume, so a new one starts")
        model, adam, reached = _restore(folder, recipe, corpus, device)
        run_folder.remove_partial_files(folder)
        if reached.step:
            run_folder.publish_model(folder, model, corpus.vocabulary)  # a kill may have left it behind
        if has_arrived(recipe, reached):
            log.warning(
                f"the run is at step {reached.step}, after {reached.seconds / 60:.1f} minutes, "
                f"so the goal of {_goal(recipe)} is already passed. Raise --steps or --minutes to go on"
            )
            return model

        recipe.save(folder)
        log_file = run_folder.Log(folder, reached.step)
        if stored and (changes := stored.config.differences(recipe.config)):
            log_file.write({"step": reached.step, "changed": changes})
            for key, (old, new) in changes.items():
                log.warning(f"{key} changes from {old} to {new} after step {reached.step}")
        _announce(recipe, model, reached, threads)
        with (
            Workers(model, threads) if device == "cpu" else GpuWorker(model, reached) as workers,
            deferred_signals(workers.cancel),
            closing(Display(reached, recipe.last_step, recipe.minutes, progress)) as display,
        ):
            Trainer(folder, recipe, corpus, model, adam, reached, workers, log_file, display).run()
            display.close()
            _conclude(recipe, reached, folder)
    return model


def _settings(config: Config | Mapping[str, Any] | None, seed: int | None, corpus: Corpus) -> dict[str, Any]:
    size = len(corpus.vocabulary)
    given = config.to_dict() | {"vocab_size": size} if isinstance(config, Config) else dict(config or {})
    settings = checked_settings(given if seed is None else given | {"seed": seed})
    if settings.get("vocab_size", size) != size:
        raise UserError(f"vocab_size is {size}, as the data has it: change it with `prepare --vocab-size`")
    return settings


def _new_recipe(
    corpus: Corpus,
    preset: str | None,
    settings: dict[str, Any],
    origin: str | None,
    steps: int | None,
    minutes: float | None,
) -> Recipe:
    if origin is None and preset is None:
        preset = "toy" if corpus.name == "toy" else "tiny"
    base = None if origin is None else _starting_model(origin, corpus).config
    return Recipe(
        new_config(corpus, preset, settings, base), preset, corpus.fingerprint, origin, steps, minutes
    )


def _resumed_recipe(
    stored: Recipe,
    corpus: Corpus,
    preset: str | None,
    settings: dict[str, Any],
    origin: str | None,
    steps: int | None,
    minutes: float | None,
) -> Recipe:
    if origin not in (None, stored.init_from):
        raise UserError("--init-from starts a new run: leave it out to resume, or choose another --out")
    config = resumed_config(stored, corpus, preset, settings)
    if steps is None and minutes is None and config.steps == stored.config.steps:
        steps, minutes = stored.steps, stored.minutes
    return dataclasses.replace(stored, config=config, steps=steps, minutes=minutes)


def _starting_model(origin: str, corpus: Corpus) -> Transformer:
    model, vocabulary = load_model(origin)
    if vocabulary.sha256 != corpus.vocabulary.sha256:
        raise UserError(
            f"{origin} and {corpus.folder} have different vocabularies: "
            f"prepare the data again with --vocab-from {origin}"
        )
    return model


def _check(config: Config, corpus: Corpus, threads: int, device: str) -> None:
    """Find now what would otherwise stop the run later."""
    if (opened := open_device(device, config.precision)) != CPU:
        piece_tokens_on_gpu(config, opened)
    else:
        choose_workers(config, threads)
        if config.precision not in ("auto", "fp32"):
            log.warning(f"precision={config.precision} is for --device cuda: the CPU computes in fp32")
    splits = [corpus.split(name) for name in ("train", "valid") if name in corpus.pairs]
    if config.positions == "learned":
        longest = max(
            side.lengths().max(initial=0) for split in splits for side in (split.source, split.target)
        )
        if longest > config.max_positions:
            raise UserError(f"max_positions must be at least {longest}, the data's longest sentence")


def _restore(folder: Path, recipe: Recipe, corpus: Corpus, device: str) -> tuple[Transformer, Adam, Progress]:
    checkpoint = newest_checkpoint(folder)
    if checkpoint is None:
        start = _starting_model(recipe.init_from, corpus).weights if recipe.init_from else None
        model = Transformer(recipe.config, start.on_host() if start else None, device=device)
        return model, Adam(model.weights), Progress()
    if checkpoint.vocabulary_sha256 != corpus.vocabulary.sha256:
        raise UserError(f"{checkpoint.path} belongs to another run: move it out of this folder")
    model = Transformer(recipe.config, checkpoint.group("weights"), device=device)
    adam = Adam(model.weights)
    checkpoint.restore(adam)
    return model, adam, checkpoint.progress


def _goal(recipe: Recipe) -> str:
    limits = {"steps": recipe.last_step, "minutes": recipe.minutes}
    return " or ".join(f"{limit:.10g} {unit}" for unit, limit in limits.items() if limit is not None)


def _announce(recipe: Recipe, model: Transformer, reached: Progress, threads: int) -> None:
    where = f"{threads} thread{'s' * (threads > 1)}" if model.device == CPU else model.device.name
    log.info(
        f"{f'resuming at step {reached.step}' if reached.step else 'training'}: "
        f"{recipe.preset or 'a model'} with {model.parameter_count:,} parameters, "
        f"on {where}, up to {_goal(recipe)}"
    )
    if recipe.last_step is not None:
        _warn_about_warmup(recipe.last_step, recipe.config.warmup)


def _conclude(recipe: Recipe, reached: Progress, folder: Path) -> None:
    if not has_arrived(recipe, reached):
        log.info(f"stopped at step {reached.step}, with all work saved: add --resume to go on")
        return
    if reached.step != recipe.last_step:  # the clock stopped it
        _warn_about_warmup(reached.step, recipe.config.warmup)
    log.info(f"finished at step {reached.step}: the model is in {folder}")


def _warn_about_warmup(steps: int, warmup: int) -> None:
    if steps < warmup:
        log.warning(
            f"a run of {steps} steps ends inside the warm-up of {warmup}, before the learning rate peaks: "
            f"for a run this short, try --set warmup={max(1, steps // 4)} with a lower lr_scale"
        )
