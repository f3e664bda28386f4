"""`train`: check the request, start or resume the run on each rank, and hand it to the trainer."""

import functools
import logging
import math
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from minitransformer.data import Corpus
from minitransformer.model import Config, Transformer
from minitransformer.model.config import checked_settings
from minitransformer.model.devices import CPU, Device, open_device
from minitransformer.model.files import load_model, locate
from minitransformer.model.trained_on import TrainedOn
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike
from minitransformer.system.signals import deferred_signals
from minitransformer.training import preflight, run_folder
from minitransformer.training.adam import Adam
from minitransformer.training.checkpoints import Progress, list_checkpoints, newest_checkpoint
from minitransformer.training.display import Display
from minitransformer.training.gpu_worker import GpuWorker
from minitransformer.training.parallel import ProcessGroup, find_group, run_ranks
from minitransformer.training.parallel.group import TIMEOUT
from minitransformer.training.parallel.nccl import on_gpus, require_gpus
from minitransformer.training.recipe import Recipe
from minitransformer.training.request import Request, starting_model
from minitransformer.training.trainer import Trainer, has_arrived
from minitransformer.training.workers import Workers

log = logging.getLogger(__name__)


def train(
    data: PathLike | Corpus,
    out: PathLike,
    config: Config | Mapping[str, Any] | None = None,
    *,
    preset: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    resume: bool = False,
    init_from: PathLike | None = None,
    threads: int | None = None,
    device: str = "cpu",
    gpus: int = 0,
    rank_timeout: float = TIMEOUT,
    progress: bool = True,
) -> Transformer:
    """Train on a prepared corpus, keep the run in the folder `out`, and return the model.

    `config` is a whole Config, or the settings that differ from `preset`. The corpus decides vocab_size.
    `steps` and `minutes` count from the run's start, across resumes. `progress=False` prints nothing.
    Several `gpus` get a process each. Under mpiexec or srun every rank calls this, and they train together.
    """
    team = find_group()
    with team.failing_together():
        corpus = data if isinstance(data, Corpus) else Corpus(data)
        limits = {"steps": steps, "minutes": minutes, "threads": threads, "rank_timeout": rank_timeout}
        for name, limit in limits.items():
            if limit is not None and not 0 < limit < math.inf:
                raise UserError(f"{name} must be above 0, not {limit}")
        if gpus < 0:
            raise UserError(f"gpus must be 0 or more, not {gpus}")
        request = Request(
            corpus=corpus,
            folder=Path(out),
            settings=_settings(config, seed, corpus),
            preset=preset,
            steps=steps,
            minutes=minutes,
            resume=resume,
            origin=None if init_from is None else str(locate(init_from).resolve()),
            threads=threads,
            device="cuda" if gpus else device,
            shown=progress,
            rank_timeout=rank_timeout,
            code=preflight.code_in_use(),
        )
        if team.size > 1 and gpus > 1 and team.size % gpus:
            raise UserError(
                f"--gpus {gpus} does not fit the {team.size} ranks that were started, one for each GPU: "
                "give the number on one machine"
            )
        if team.size > 1 or gpus <= 1:
            return _train(request, team)

    require_gpus(gpus)
    request.plan()
    run_ranks(functools.partial(_train_for_the_parent, request), gpus)
    return load_model(out, "cuda")[0]


def _train_for_the_parent(request: Request, team: ProcessGroup) -> None:
    """The model stays behind: the parent reads it from the run's folder."""
    _train(request, team)


def _train(request: Request, team: ProcessGroup) -> Transformer:
    """One rank's part. Only rank 0 reads or writes the run's folder, so the others need not see it."""
    corpus, folder, leads = request.corpus, request.folder, team.rank == 0
    team.timeout = request.rank_timeout
    cores = team.own_cores()
    threads = request.threads or cores
    with ExitStack() as stack:
        if team.size > 1 and request.device == "cuda":
            stack.enter_context(on_gpus(team))
        config = team.share(request.plan()[0].config if leads else None)[0]
        assert config is not None
        preflight.check_code(request.code, team)
        device = open_device(request.device, config.precision)
        preflight.check_run(config, corpus, threads, device, team)  # before anything is written

        if leads:
            stack.enter_context(run_folder.locked(folder))
            recipe, stored = request.plan()  # again, now that nobody else can change the folder
            if request.resume and not stored:
                log.info(f"{folder} holds no run to resume, so a new one starts")
            model, adam, reached = _restore(folder, recipe, corpus, device)
            team.share((recipe, reached, adam.updates))
        else:
            model = Transformer(config, device=device)
            adam = Adam(model.weights)
            message: Any = team.share(None)[0]
            recipe, reached, adam.updates = message
        if team.size > 1:
            _copy_from_rank_0(adam, team)
        model.trained_on = TrainedOn.of(corpus)

        log_file = _open_run(folder, recipe, stored, reached, model, corpus) if leads else None
        if has_arrived(recipe, reached):
            return model
        if leads:
            _announce(recipe, model, reached, threads, team.size)
        on_cpu = model.device == CPU
        with (
            Workers(model, threads, team=team) if on_cpu else GpuWorker(model, reached, team) as workers,
            deferred_signals(lambda _: workers.cancel.set()) as signals,
            closing(Display(reached, recipe.last_step, recipe.minutes, request.shown and leads)) as display,
        ):
            Trainer(folder, recipe, corpus, model, adam, reached, workers, log_file, display).run()
            display.close()
            if leads:
                _conclude(recipe, reached, folder)
            # No rank leaves before the save is done, and a signal to one ends all in the same way.
            signals[:] = [number for theirs in team.share(signals) for number in theirs]
    return model


def _settings(config: Config | Mapping[str, Any] | None, seed: int | None, corpus: Corpus) -> dict[str, Any]:
    size = len(corpus.vocabulary)
    given = config.to_dict() | {"vocab_size": size} if isinstance(config, Config) else dict(config or {})
    settings = checked_settings(given if seed is None else given | {"seed": seed})
    if settings.get("vocab_size", size) != size:
        raise UserError(f"vocab_size is {size}, as the data has it: change it with `prepare --vocab-size`")
    return settings


def _restore(
    folder: Path, recipe: Recipe, corpus: Corpus, device: Device
) -> tuple[Transformer, Adam, Progress]:
    checkpoint = newest_checkpoint(folder)
    if checkpoint is None:
        start = starting_model(recipe.init_from, corpus).weights if recipe.init_from else None
        model = Transformer(recipe.config, start.on_host() if start else None, device=device)
        return model, Adam(model.weights), Progress()
    if checkpoint.vocabulary_sha256 != corpus.vocabulary.sha256:
        raise UserError(f"{checkpoint.path} belongs to another run: move it out of this folder")
    model = Transformer(recipe.config, checkpoint.group("weights"), device=device)
    adam = Adam(model.weights)
    checkpoint.restore(adam)
    return model, adam, checkpoint.progress


def _copy_from_rank_0(adam: Adam, team: ProcessGroup) -> None:
    weights = adam.weights
    team.sum(weights.grad)  # of zeros. NCCL takes its memory at first use, and should do so before we fill it
    for buffer in (weights.data, adam.mean, adam.mean_square):
        team.broadcast(buffer)
    weights.mark_changed()


def _open_run(
    folder: Path, recipe: Recipe, stored: Recipe | None, reached: Progress, model: Transformer, corpus: Corpus
) -> run_folder.Log | None:
    """Bring the folder up to date. Gives the log, unless there is nothing left to do."""
    run_folder.remove_partial_files(folder)
    if reached.step:
        run_folder.keep_later_model(folder, model, reached.step)
        run_folder.publish_model(
            folder, model, corpus.vocabulary, reached.step
        )  # a kill may have left it behind
    if has_arrived(recipe, reached):
        log.warning(
            f"the run is at step {reached.step}, after {reached.seconds / 60:.1f} minutes, "
            f"so the goal of {_goal(recipe)} is already passed. Raise --steps or --minutes to go on"
        )
        return None
    recipe.save(folder)
    log_file = run_folder.Log(folder, reached.step)
    if stored and (changes := stored.config.differences(recipe.config)):
        log_file.write({"step": reached.step, "changed": changes})
        for key, (old, new) in changes.items():
            log.warning(f"{key} changes from {old} to {new} after step {reached.step}")
    kept, keep = list_checkpoints(folder), recipe.config.keep_checkpoints
    if stored and (keep < stored.config.keep_checkpoints or keep < len(kept)) and keep <= len(kept):
        going = ", ".join(path.name for path in kept[: len(kept) + 1 - keep])
        log.warning(
            f"with keep_checkpoints={keep}, the next save will delete {going}: copy any that you want"
        )
    return log_file


def _goal(recipe: Recipe) -> str:
    limits = {"steps": recipe.last_step, "minutes": recipe.minutes}
    return " or ".join(f"{limit:.10g} {unit}" for unit, limit in limits.items() if limit is not None)


def _announce(recipe: Recipe, model: Transformer, reached: Progress, threads: int, ranks: int) -> None:
    where = f"{threads} thread{'s' * (threads > 1)}" if model.device == CPU else model.device.name
    log.info(
        f"{f'resuming at step {reached.step}' if reached.step else 'training'}: "
        f"{recipe.preset or 'a model'} with {model.parameter_count:,} parameters, "
        f"on {f'{ranks} ranks, each with ' * (ranks > 1)}{where}, up to {_goal(recipe)}"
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
