"""`train`: check the request, start or resume the run on each rank, and hand it to the loop."""

import functools
import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from autograd import to_host
from minitransformer.data import Corpus
from minitransformer.model import Config, Model
from minitransformer.model.checks import is_tested
from minitransformer.model.devices import open_device
from minitransformer.model.trained_on import TrainedOn
from minitransformer.pretrained.hub import is_name
from minitransformer.runs import board, preflight, run_folder, sanity_checks
from minitransformer.runs.best import Best
from minitransformer.runs.display import Display
from minitransformer.runs.monitor import Monitor
from minitransformer.runs.recipe import Recipe
from minitransformer.runs.request import (
    Request,
    check_limits,
    default_model,
    split_optimiser,
    split_settings,
    task_class,
    vocabulary_settings,
)
from minitransformer.runs.transfer import transfer
from minitransformer.stored.models import (
    BEST_IN_RUN,
    MODEL_IN_RUN,
    RECIPE_FILE,
    Frozen,
    ModelClass,
    describe_model,
    find_model,
    load_model,
    locate,
    model_class,
    require_same_code,
    write_description,
)
from minitransformer.stored.opening import class_of
from minitransformer.system.device import CPU, Device
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike
from minitransformer.system.signals import deferred_signals
from minitransformer.tasks import task_for
from minitransformer.training import checkpoints
from minitransformer.training.choice import configured_optimiser
from minitransformer.training.loss_scale import LossScale
from minitransformer.training.optimiser_state import OptimiserState
from minitransformer.training.parallel import ProcessGroup, find_group, run_ranks
from minitransformer.training.parallel.group import TIMEOUT
from minitransformer.training.parallel.nccl import on_gpus, require_gpus
from minitransformer.training.progress import Progress
from minitransformer.training.task import Task, make_task
from minitransformer.training.workers import Workers

log = logging.getLogger(__name__)


def train(
    data: PathLike | Corpus,
    out: PathLike,
    config: Config | Mapping[str, Any] | None = None,
    *,
    model: ModelClass = None,
    task: type[Task] | str | None = None,
    optimiser: Callable[..., Any] | str | None = None,
    preset: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    stop_after: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    init_from: PathLike | None = None,
    threads: int | None = None,
    device: str = "cpu",
    gpus: int = 0,
    rank_timeout: float = TIMEOUT,
    progress: bool = True,
    tensorboard: bool = False,
) -> Model:
    """Train on a prepared corpus, keep the run in the folder `out`, and return its best model.

    `config` is a whole Config, or the settings that differ from `preset`. The corpus decides vocab_size.
    `model` and `task` are classes, and `optimiser` is given the parameters. Any may be "FILE.py:CLASS".
    `steps` and `minutes` plan the whole run, and `stop_after` pauses it at a step. All three count from the
    run's start, across resumes. `progress=False` prints nothing.
    Several `gpus` get a process each. Under mpiexec or srun every rank calls this, and they train together.
    """
    group = find_group()
    with group.failing_together():
        corpus = data if isinstance(data, Corpus) else Corpus(data)
        check_limits(
            gpus,
            steps=steps,
            minutes=minutes,
            stop_after=stop_after,
            threads=threads,
            rank_timeout=rank_timeout,
        )
        task = task_class(task, corpus)
        if model is None:
            start = Path(out) if resume and Path(out, RECIPE_FILE).exists() else init_from
            model = group.all_gather(class_of(start) if start else default_model(corpus, task))[0]
        kind = model_class(model)
        if isinstance(config, Config):
            config = config.to_dict() | vocabulary_settings(corpus)
        settings = {**(config or {}), **({} if seed is None else {"seed": seed})}
        own, settings = split_optimiser(optimiser, settings)
        settings, task_settings = split_settings(settings, kind, task, corpus)
        if tensorboard:
            board.writer_class()  # so that a fault shows before the work
        if init_from is not None and not is_name(init_from):
            init_from = locate(init_from).resolve()
        request = Request(
            corpus=corpus,
            folder=Path(out),
            model=kind,
            optimiser=own,
            task=task,
            task_settings=task_settings,
            settings=settings,
            preset=preset,
            steps=steps,
            minutes=minutes,
            stop_after=stop_after,
            resume=resume,
            origin=None if init_from is None else str(init_from),
            threads=threads,
            device="cuda" if gpus else device,
            shown=progress,
            tensorboard=tensorboard,
            rank_timeout=rank_timeout,
            code=preflight.code_in_use(),
        )
        if group.size > 1 and gpus > 1 and group.size % gpus:
            raise UserError(
                f"--gpus {gpus} does not fit the {group.size} ranks that were started, one for each GPU: "
                "give the number on one machine"
            )
        if group.size > 1 or gpus <= 1:
            return _train(request, group)

    require_gpus(gpus)
    request.plan()
    run_ranks(functools.partial(_train_for_the_parent, request), gpus)
    return load_model(find_model(out), "cuda", model=kind)[0]


def _train_for_the_parent(request: Request, group: ProcessGroup) -> None:
    """Returns no model, since the parent process reads it from the run's folder."""
    _train(request, group)


def _train(request: Request, group: ProcessGroup) -> Model:
    """One rank's part. Only rank 0 reads or writes the run's folder, so the others need not see it."""
    corpus, folder, leads = request.corpus, request.folder, group.rank == 0
    group.timeout = request.rank_timeout
    cores = group.own_cores()
    with ExitStack() as stack:
        if group.size > 1 and request.device == "cuda":
            stack.enter_context(on_gpus(group))
        recipe, stored = _shared_plan(request, group)
        preflight.check_code(request.code, group)
        device = open_device(request.device, recipe.config.precision, request.model.suits_fp16)
        preflight.check_run(request.model, recipe.config, corpus, device, group)
        starts_afresh = leads and not checkpoints.list_checkpoints(folder)
        model = _first_model(request, recipe.config, device, recipe.init_from if starts_afresh else None)
        model.trained_on = TrainedOn(train_sha256=None if recipe.init_from else corpus.fingerprint)
        model.origin = recipe.init_from
        task = make_task(request.task, corpus, model.config, recipe.task_settings)
        task.start(model)
        if recipe.config.patience and not (recipe.config.valid_every and task.has_valid()):
            raise UserError(
                "patience needs a valid split and valid_every above 0: give both, or leave it out"
            )
        if leads and not (is_tested(model) and request.task is task_for(corpus)):
            sanity_checks.check_model(model, task, sanity_checks.check_task(task))
        if leads and request.optimiser:
            sanity_checks.check_optimiser(request.optimiser, model)
        workers = Workers(model, request.threads or cores, group=group, task=task)
        state = OptimiserState(request.optimiser or configured_optimiser(recipe.config), model)

        reached = None  # up to here, nothing has been written
        if leads:
            stack.enter_context(run_folder.locked(folder))
            if stored != (Recipe.load(folder, request.model) if (folder / RECIPE_FILE).exists() else None):
                raise UserError(f"another run has just used {folder}: start again, or choose another --out")
            if request.resume and not stored:
                log.info(f"{folder} holds no run to resume, so a new one starts")
            reached = checkpoints.resume(folder, model, corpus.vocabulary, state)
            if not reached:
                require_same_code(folder / BEST_IN_RUN, request.model, "choose another --out")
        reached, best = _copy_from_rank_0(state, reached or Progress(), group), Best(folder, workers)
        log_file, frozen = _open_run(request, recipe, stored, reached, model) if leads else (None, None)
        if log_file:
            stack.callback(log_file.close)
            _announce(recipe, model, reached, workers.threads, group.size)
        if not recipe.has_arrived(reached):
            workers.loss_scale = LossScale(reached, device.precision)
            shown = request.shown and leads
            with (
                workers,
                deferred_signals(lambda _: workers.cancel.set()) as signals,
                closing(Display(reached, recipe.next_stop, recipe.minutes, shown, task.unit)) as display,
            ):
                monitor = Monitor(
                    folder, recipe, corpus, state, reached, workers, best, log_file, frozen, display
                )
                monitor.run()
                display.close()
                if leads:
                    _conclude(monitor.recipe, reached, best.step, folder)
                # No rank leaves before the save is done, and a signal to one ends all in the same way.
                signals[:] = [number for theirs in group.all_gather(signals) for number in theirs]
        _leave_the_best(model, best, reached, leads and recipe.has_ended(reached))
    return model


def _first_model(request: Request, config: Config, device: Device, init_from: str | None) -> Model:
    kind, ours = request.model, request.corpus.vocabulary
    if not init_from:
        return kind(config, device=device)
    origin = request.starting_model(init_from)
    is_replaced = (origin.kind, origin.vocabulary.sha256, origin.config.labels) == (
        kind,
        ours.sha256,
        config.labels,
    )
    model = kind.blank(config, device) if is_replaced else kind(config, device=device)
    transfer(origin, model, ours)
    return model


def _leave_the_best(model: Model, best: Best, reached: Progress, has_ended: bool) -> None:
    """Put the best weights in `model`. If the run has ended here, the task finishes the last and the best."""
    if not has_ended:
        best.load()
        return
    finish = functools.partial(best.workers.task.finish, model, reached.target_tokens, best.workers.threads)
    finish()
    _store_trained_on(best.folder.with_name(MODEL_IN_RUN), model)
    last, trained_on = to_host(model.weights.data).copy(), model.trained_on
    if best.load():
        if (to_host(model.weights.data) == last).all():  # the same weights need not be finished twice
            model.trained_on = trained_on
        else:
            finish()
        _store_trained_on(best.folder, model)


def _store_trained_on(folder: Path, model: Model) -> None:
    if (about := describe_model(folder, type(model))).trained_on != model.trained_on:
        write_description(folder, replace(about, trained_on=model.trained_on))


def _shared_plan(request: Request, group: ProcessGroup) -> tuple[Recipe, Recipe | None]:
    """Rank 0's plan. The settings travel as a dict, since each rank has its own copy of a user's class."""
    recipe, stored = (None, None) if group.rank else request.plan()
    fields = group.all_gather(asdict(recipe) if recipe else {})[0]
    return Recipe(request.model.Config.of(fields.pop("config")), **fields), stored


def _copy_from_rank_0(state: OptimiserState, reached: Progress, group: ProcessGroup) -> Progress:
    weights = state.weights
    reached, packed = group.all_gather((reached, state.pack()[0]))[0]
    if group.size > 1:
        if group.rank:
            state.restore(packed, {})
        group.all_reduce(weights.grad)  # of zeros, so that NCCL takes its memory before we fill the card
        for array in (weights.data, *(x.data for x in weights.frozen.values()), *state.pack()[1].values()):
            group.broadcast(array)
        weights.mark_changed()
        for parameter in weights.frozen.values():
            parameter.mark_changed()
    return reached


def _open_run(
    request: Request, recipe: Recipe, stored: Recipe | None, reached: Progress, model: Model
) -> tuple[run_folder.Log | None, Frozen | None]:
    """Bring the folder up to date. Gives the log, unless there is nothing left to do."""
    folder, corpus = request.folder, request.corpus
    run_folder.remove_partial_files(folder)
    if not stored:
        recipe.save(folder)  # first, so that the folder is a run's however soon it is killed
    frozen = Frozen.store(folder / checkpoints.CHECKPOINTS_IN_RUN, model)
    if reached.step:
        run_folder.keep_later_model(folder, model, reached.step)
        current = run_folder.model_at(reached.step, model, corpus.vocabulary, frozen)
        run_folder.publish_model(folder / MODEL_IN_RUN, current)  # a kill may have left an older one
    if recipe.has_stalled(reached) and recipe.has_arrived(reached):
        log.warning(f"the run has stopped improving at step {reached.step}: --set patience=0 makes it go on")
        return None, frozen
    if recipe.has_arrived(reached):
        log.warning(
            f"the run is at step {reached.step}, after {reached.seconds / 60:.1f} minutes, "
            f"so the goal of {_goal(recipe)} is already passed. Raise --steps or --minutes to go on"
        )
        return None, frozen
    recipe.save(folder)
    log_file = run_folder.Log(folder, reached.step, request.tensorboard)
    changes = stored.config.differences(recipe.config) if stored else {}
    if "steps" not in request.settings:
        changes.pop("steps", None)  # that is only the limit
    if changes:
        log_file.write({"step": reached.step, "changed": changes})
        for key, (old, new) in changes.items():
            log.info(f"{key} changes from {old} to {new} after step {reached.step}")
    kept, keep = checkpoints.list_checkpoints(folder), recipe.config.keep_checkpoints
    if stored and (keep < stored.config.keep_checkpoints or keep < len(kept)) and keep <= len(kept):
        going = ", ".join(path.name for path in kept[: len(kept) + 1 - keep])
        log.warning(
            f"with keep_checkpoints={keep}, the next save will delete {going}: copy any that you want"
        )
    return log_file, frozen


def _goal(recipe: Recipe) -> str:
    limits = {"steps": recipe.next_stop, "minutes": recipe.minutes}
    return " or ".join(f"{limit:.10g} {unit}" for unit, limit in limits.items() if limit is not None)


def _announce(recipe: Recipe, model: Model, reached: Progress, threads: int, ranks: int) -> None:
    what = " ".join(filter(None, [recipe.preset, recipe.model_class])) or "a model"
    trained, total = model.weights.data.size, model.parameter_count
    size = f"{total:,} parameters" + (f", of which {trained:,} are trained" if trained < total else "")
    where = f"{threads} thread{'s' * (threads > 1)}" if model.device == CPU else model.device.name
    log.info(
        f"{f'resuming at step {reached.step}' if reached.step else 'training'}: "
        f"{what} with {size}, "
        f"on {f'{ranks} ranks, each with ' * (ranks > 1)}{where}, up to {_goal(recipe)}"
    )
    chosen = {key: getattr(recipe.config, key) for key in recipe.unset if key != "steps"}
    if changed := [f"{key}={value}" for key, value in chosen.items() if value != recipe.unset[key]]:
        log.info(f"to suit its length and its corpus: {', '.join(changed)}")
    if recipe.horizon is not None:
        _warn_about_warmup(recipe.horizon, recipe.config.warmup)


def _conclude(recipe: Recipe, reached: Progress, best_step: int, folder: Path) -> None:
    if not (recipe.has_arrived(reached) and recipe.has_ended(reached)):
        log.info(f"stopped at step {reached.step}, with all work saved: add --resume to go on")
        return
    if recipe.has_stalled(reached):
        log.info(f"{recipe.config.patience} validations have brought nothing better, so the run stops early")
    elif reached.step != recipe.last_step:  # the clock stopped it
        _warn_about_warmup(reached.step, recipe.config.warmup)
    elif reached.step < (horizon := recipe.horizon or 0):
        log.info(f"this run was planned for {horizon} steps: to finish it, add --resume --steps {horizon}")
    which = "the model" if best_step in (0, reached.step) else f"the best model, of step {best_step},"
    log.info(f"finished at step {reached.step}: {which} is in {folder}")


def _warn_about_warmup(steps: int, warmup: int) -> None:
    if steps < warmup:
        log.warning(
            f"a run of {steps} steps ends inside the warm-up of {warmup}, before the learning rate peaks: "
            f"for a run this short, try --set warmup={max(1, steps // 4)} with a lower lr_scale"
        )
