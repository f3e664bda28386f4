"""`ablate`: train the baseline and each change to it for the same number of steps, and score them."""

import dataclasses
import functools
import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from minitransformer import decoding, scoring
from minitransformer.data import Corpus
from minitransformer.experiments.ablation_report import write_picture, write_table
from minitransformer.experiments.rows import BASELINE, Row, baseline_settings, chosen_rows, table_rows
from minitransformer.experiments.study import STUDY_FILE, Result, Study, run_name
from minitransformer.model import Model
from minitransformer.model.config import PRESETS
from minitransformer.model.devices import open_device
from minitransformer.runs import run_folder
from minitransformer.runs.display import describe_scores
from minitransformer.runs.planning import open_settings, planned
from minitransformer.runs.request import (
    check_limits,
    default_model,
    default_preset,
    positions_for,
    require_same_task,
    split_optimiser,
    split_settings,
    task_class,
    vocabulary_settings,
)
from minitransformer.scoring.bleu import signature_on
from minitransformer.stored.models import (
    MODEL_IN_RUN,
    RECIPE_FILE,
    ModelClass,
    class_name,
    model_class,
    require_same_code,
)
from minitransformer.system.errors import UserError
from minitransformer.system.machine import core_count
from minitransformer.system.outputs import PathLike, write_output
from minitransformer.tasks import Task, Translation, Validation
from minitransformer.tasks.pairs import Pairs
from minitransformer.training import train
from minitransformer.training.checkpoints import CHECKPOINTS_IN_RUN
from minitransformer.training.parallel import find_group
from minitransformer.training.parallel.nccl import require_gpus
from minitransformer.training.task import make_task, settings_of
from minitransformer.training.workers import Workers

log = logging.getLogger(__name__)

RUNS, TRANSLATIONS = "runs", "valid.txt"
KEPT_CHECKPOINTS = 2  # of the run in progress. A scored run keeps only its model and its log

# These may change on resuming, since they do not change what is compared.
_HOUSEKEEPING = ("piece_tokens", "log_every", "valid_every", "save_every", "keep_checkpoints")


def ablate(
    data: PathLike | Corpus,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    model: ModelClass = None,
    task: type[Task] | str | None = None,
    optimiser: Callable[..., Any] | str | None = None,
    preset: str | None = None,
    rows: str | Iterable[str] | None = None,
    seeds: int = 1,
    row_seeds: int = 1,
    steps: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    gpus: int = 0,
    progress: bool = True,
) -> Study:
    """Run what the folder `out` still lacks, and write its table and picture there.

    `settings` change the baseline. It gets `seeds` runs, and each other row gets `row_seeds`.
    A run that fails is noted in the study's `failures`, and the others go on.
    """
    corpus, folder = data if isinstance(data, Corpus) else Corpus(data), Path(out)
    check_limits(gpus, seeds=seeds, row_seeds=row_seeds, steps=steps, threads=threads)
    if find_group().size > 1:
        raise UserError("an ablation runs on one machine: start it without mpiexec or srun, with --gpus N")
    device = "cuda" if gpus else device
    task = task_class(task, corpus)
    kind = model_class(model or default_model(corpus, task))
    optimiser, settings = split_optimiser(optimiser, settings or {})
    options: dict[str, Any] = {"optimiser": optimiser, "threads": threads, "device": device, "gpus": gpus}
    options |= {"model": kind, "task": task, "progress": progress}
    both = split_settings({**settings, **({"steps": steps} if steps else {})}, kind, task, corpus)
    plan = functools.partial(
        _plan, folder, corpus, preset, *both, kind, task, optimiser and _name_of(optimiser)
    )

    study = plan()  # before anything is written
    first = folder / RUNS / run_name(BASELINE, study.baseline.seed)
    require_same_code(first / MODEL_IN_RUN, kind, "choose another --out")
    chosen = chosen_rows(study.preset, rows)
    opened = open_device(device, study.baseline.precision, kind.suits_fp16)
    if gpus > 1:
        require_gpus(gpus)
    _warn_about_overlap(chosen, study)
    with run_folder.locked(folder), _fewer_warnings():
        study = plan()  # again, now that nobody else can change it
        run_folder.remove_partial_files(folder)
        runs = _missing_runs(study, chosen, max(seeds, row_seeds), row_seeds)
        study.failures, study.overlap = {}, corpus.overlap("valid")
        _record(study, folder)
        for number, (row, seed) in enumerate(runs, 1):
            name = run_name(row, seed)
            log.info(f"run {number} of {len(runs)}: {name}")
            try:
                config = dataclasses.replace(row.config(study.baseline), seed=seed)
                run = folder / RUNS / name
                label = study.preset if study.preset in PRESETS else "tiny"  # `config` replaces its settings
                resume = (run / RECIPE_FILE).exists()
                train(
                    corpus,
                    run,
                    config.to_dict() | study.task_settings,
                    preset=label,
                    resume=resume,
                    **options,
                )
                load = functools.partial(decoding.load, device=device, precision=config.precision, model=kind)
                scored = make_task(task, corpus, config, study.task_settings)
                study.results.append(_score(run, first, row, scored, load, threads, progress))
            except Exception as error:  # whatever it is, hours of other rows should not wait for it
                study.failures[name] = str(error) if isinstance(error, UserError | OSError) else repr(error)
                log.warning(f"{name} failed, and the other rows go on: {study.failures[name]}")
            _record(study, folder)
            if device == "cuda":  # the next run may be another process, which needs this card's memory
                opened.xp.get_default_memory_pool().free_all_blocks()
        write_picture(study, folder)
    return study


def _plan(
    folder: Path,
    corpus: Corpus,
    preset: str | None,
    settings: Mapping[str, Any],
    task_settings: dict[str, Any],
    kind: type[Model],
    task: type[Task],
    own_optimiser: str | None,
) -> Study:
    """A new study, or the folder's own if the request agrees with it."""
    if not corpus.pairs.get("valid") or not len(corpus.split("valid")):
        raise UserError(f"{corpus.folder} has no valid split to score on: prepare it again with --valid")
    valid_sha256 = hashlib.sha256(json.dumps(corpus.text("valid")).encode()).hexdigest()

    if not (folder / STUDY_FILE).exists():
        if folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
            raise UserError(f"{folder} already exists, and holds no ablation: choose another --out")
        preset = preset or default_preset(corpus, task)
        fixed = vocabulary_settings(corpus) | {"keep_checkpoints": KEPT_CHECKPOINTS}
        fixed |= positions_for(kind, preset)
        baseline = kind.Config.of({**baseline_settings(preset), **fixed, **settings})
        baseline = planned(baseline, open_settings(baseline, {*settings, "patience"}), corpus, task)
        hashes = corpus.fingerprint, valid_sha256
        optimiser = own_optimiser or baseline.optimiser.title()
        study = Study(preset, baseline, *hashes, model_class=class_name(kind), optimiser=optimiser)
        return dataclasses.replace(study, task=task.__name__, task_settings=settings_of(task, task_settings))

    study, cure = Study.load(folder, kind), "Its rows would not compare: keep that, or choose another --out"
    require_same_task(study.task, task, corpus, folder)
    if (optimiser := own_optimiser or study.baseline.optimiser.title()) != study.optimiser:
        raise UserError(f"{folder} was made with the optimiser {study.optimiser}, not {optimiser}. {cure}")
    if (corpus.fingerprint, valid_sha256) != (study.train_sha256, study.valid_sha256):
        raise UserError(f"{folder} was made with other data than {corpus.folder}. {cure}")
    if preset not in (None, study.preset):
        raise UserError(f"{folder} was made with the preset {study.preset}, not {preset}. {cure}")
    baseline = dataclasses.replace(study.baseline, **settings)
    of_task = {key: (settings_of(task, study.task_settings)[key], x) for key, x in task_settings.items()}
    for key, (stored, wanted) in (study.baseline.differences(baseline) | of_task).items():
        if stored != wanted and key not in _HOUSEKEEPING:
            raise UserError(f"{folder} was made with {key}={stored}, not {wanted}. {cure}")
    return dataclasses.replace(study, baseline=baseline)


def _warn_about_overlap(rows: list[Row], study: Study) -> None:
    usual = type(study.baseline)(**baseline_settings(study.preset)).differences(study.baseline)
    if keys := [key for key in usual if any(key in row.change for row in rows)]:
        log.warning(
            f"the baseline's {', '.join(keys)} changed, but the rows keep the values written for "
            f"{study.preset}: they no longer stand to it as the paper's rows stand to base"
        )


def _missing_runs(study: Study, rows: list[Row], seeds: int, row_seeds: int) -> list[tuple[Row, int]]:
    first, done = study.baseline.seed, {(result.row, result.seed) for result in study.results}
    return [
        (row, seed)
        for row in rows
        for seed in range(first, first + (seeds if row is BASELINE else row_seeds))
        if (row.name, seed) not in done
    ]


def _name_of(optimiser: Any) -> str:
    if isinstance(optimiser, functools.partial):
        return f"{_name_of(optimiser.func)} with {optimiser.keywords}"
    return getattr(optimiser, "__name__", type(optimiser).__name__)


@contextmanager
def _fewer_warnings() -> Iterator[None]:
    """Let `train` give each warning once, and none for a run that was stopped while it was being scored."""
    logger, seen = logging.getLogger(train.__module__), set()

    def is_news(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        news = record.levelno < logging.WARNING or (text not in seen and "already passed" not in text)
        seen.add(text)
        return news

    logger.addFilter(is_news)
    try:
        yield
    finally:
        logger.removeFilter(is_news)


def _score(
    run: Path,
    baseline: Path,
    row: Row,
    task: Task,
    load: Callable[[Path], Any],
    threads: int | None,
    progress: bool,
) -> Result:
    """As in the paper: the last step, on the validation split, with no averaging."""
    corpus, model, translates = task.data, load(run / MODEL_IN_RUN).model, isinstance(task, Translation)

    def translations(of: Path) -> list[str]:
        """They are kept, for `score --against`."""
        if not (path := of / TRANSLATIONS).exists():
            translate, sources = load(of / MODEL_IN_RUN).translate, corpus.text("valid")[0]
            outputs = translate(sources, split=False, warn=False, progress=progress, threads=threads)
            write_output(path, "".join(f"{line}\n" for line in outputs))
        return path.read_text(encoding="utf-8").splitlines()

    scores = _validate(model, task, threads, 1 if translates else None)
    found: dict[str, Any] = {"perplexity": scores.pop("perplexity", None), "bleu": None}
    if translates:  # its own validation is greedy search, of which one sentence is enough here
        against = translations(baseline) if run != baseline and (baseline / MODEL_IN_RUN).exists() else None
        report = scoring.score(translations(run), corpus.text("valid")[1], against=against)
        found |= {"bleu": report.bleu, "chrf": report.chrf, "p_value": report.p_value}
        found["signature"] = signature_on(report.signature, corpus, "valid")
    others = {name: score for name, score in scores.items() if name not in found}
    result = Result(row.name, model.config.seed, parameters=model.parameter_count, scores=others, **found)
    overlap = corpus.overlap("valid")
    log.info(f"{run.name}: {describe_scores(result.measures)}" + f" ({overlap})" * bool(overlap))
    return result


def _validate(model: Model, task: Task, threads: int | None, size: int | None) -> dict[str, float]:
    with Workers(model, threads or core_count(), task=task) as workers:
        valid = Validation(workers, size)
    if not valid.means["loss"] < 700:
        raise UserError("training has diverged, and the loss is not finite: try a lower lr_scale")
    return valid.scores or {"loss": valid.means["loss"]}


def validation_perplexity(model: Model, corpus: Corpus) -> float:
    """Of a translator, from the unsmoothed loss."""
    with Workers(model, task=Pairs(corpus, model.config)) as workers:
        return Validation(workers).perplexity


def _record(study: Study, folder: Path) -> None:
    """Checkpoints go only once their run's scores are on disk."""
    study.save(folder)
    write_table(study, folder)
    for row in table_rows(study.preset):
        for result in study.results_of(row):
            shutil.rmtree(folder / RUNS / run_name(row, result.seed) / CHECKPOINTS_IN_RUN, ignore_errors=True)
