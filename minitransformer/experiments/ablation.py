"""`ablate`: train the baseline and each change to it for the same number of steps, and score them."""

import dataclasses
import hashlib
import json
import logging
import math
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from autograd import no_grad
from minitransformer import decoding
from minitransformer.data import Corpus
from minitransformer.data.batching import gather, micro_batches, plan_epoch
from minitransformer.experiments.ablation_report import write_picture, write_table
from minitransformer.experiments.rows import BASELINE, Row, baseline_settings, chosen_rows, table_rows
from minitransformer.experiments.study import STUDY_FILE, Result, Study, run_name
from minitransformer.model import Config, Transformer
from minitransformer.model.config import PRESETS, checked_settings
from minitransformer.model.devices import open_device
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike
from minitransformer.training import run_folder, train
from minitransformer.training.checkpoints import CHECKPOINTS_IN_RUN
from minitransformer.training.memory import piece_tokens_on_cpu
from minitransformer.training.parallel import find_group
from minitransformer.training.parallel.nccl import require_gpus
from minitransformer.training.recipe import RECIPE_FILE

log = logging.getLogger(__name__)

RUNS = "runs"
KEPT_CHECKPOINTS = 2  # of the run in progress. A scored run keeps only its model and its log

# These may change on resuming, since they do not change what is compared.
_HOUSEKEEPING = ("piece_tokens", "log_every", "valid_every", "save_every", "keep_checkpoints")


def ablate(
    data: PathLike | Corpus,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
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
    for name, count in {"seeds": seeds, "row-seeds": row_seeds, "steps": steps, "threads": threads}.items():
        if count is not None and count < 1:
            raise UserError(f"{name} must be 1 or more, not {count}")
    if gpus < 0:
        raise UserError(f"gpus must be 0 or more, not {gpus}")
    if find_group().size > 1:
        raise UserError("an ablation runs on one machine: start it without mpiexec or srun, with --gpus N")
    device = "cuda" if gpus else device
    where = {"threads": threads, "device": device, "gpus": gpus}
    settings = checked_settings({**(settings or {}), **({} if steps is None else {"steps": steps})})

    study = _plan(folder, corpus, preset, settings)  # before anything is written
    chosen = chosen_rows(study.preset, rows)
    opened = open_device(device, study.baseline.precision)
    if gpus > 1:
        require_gpus(gpus)
    _warn_about_overlap(chosen, study)
    with run_folder.locked(folder), _fewer_warnings():
        study = _plan(folder, corpus, preset, settings)  # again, now that nobody else can change it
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
                _train(corpus, run, config, study.preset, progress=progress, **where)
                study.results.append(_score(run, row, corpus, config.precision, threads, device, progress))
            except Exception as error:  # whatever it is, hours of other rows should not wait for it
                study.failures[name] = str(error) if isinstance(error, UserError | OSError) else repr(error)
                log.warning(f"{name} failed, and the other rows go on: {study.failures[name]}")
            _record(study, folder)
            if device == "cuda":  # the next run may be another process, which needs this card's memory
                opened.xp.get_default_memory_pool().free_all_blocks()
        write_picture(study, folder)
    return study


def _plan(folder: Path, corpus: Corpus, preset: str | None, settings: Mapping[str, Any]) -> Study:
    """A new study, or the folder's own if the request agrees with it."""
    if not corpus.pairs.get("valid") or not len(corpus.split("valid")):
        raise UserError(f"{corpus.folder} has no valid split to score on: prepare it again with --valid")
    valid_sha256 = hashlib.sha256(json.dumps(corpus.text("valid")).encode()).hexdigest()
    size = len(corpus.vocabulary)
    if settings.get("vocab_size", size) != size:
        raise UserError(f"vocab_size is {size}, as the data has it: change it with `prepare --vocab-size`")

    if not (folder / STUDY_FILE).exists():
        if folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
            raise UserError(f"{folder} already exists, and holds no ablation: choose another --out")
        preset = preset or ("toy" if corpus.name == "toy" else "tiny")
        defaults = baseline_settings(preset) | {"vocab_size": size, "keep_checkpoints": KEPT_CHECKPOINTS}
        return Study(preset, Config(**{**defaults, **settings}), corpus.fingerprint, valid_sha256)

    study, cure = Study.load(folder), "Its rows would not compare: keep that, or choose another --out"
    if (corpus.fingerprint, valid_sha256) != (study.train_sha256, study.valid_sha256):
        raise UserError(f"{folder} was made with other data than {corpus.folder}. {cure}")
    if preset not in (None, study.preset):
        raise UserError(f"{folder} was made with the preset {study.preset}, not {preset}. {cure}")
    baseline = dataclasses.replace(study.baseline, **settings)
    for key, (stored, wanted) in study.baseline.differences(baseline).items():
        if key not in _HOUSEKEEPING:
            raise UserError(f"{folder} was made with {key}={stored}, not {wanted}. {cure}")
    return dataclasses.replace(study, baseline=baseline)


def _warn_about_overlap(rows: list[Row], study: Study) -> None:
    usual = Config(**baseline_settings(study.preset)).differences(study.baseline)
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


def _train(corpus: Corpus, run: Path, config: Config, preset: str, **options: Any) -> None:
    label = preset if preset in PRESETS else "tiny"  # `config` replaces all of its settings
    train(corpus, run, config, preset=label, resume=(run / RECIPE_FILE).exists(), **options)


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
    run: Path, row: Row, corpus: Corpus, precision: str, threads: int | None, device: str, progress: bool
) -> Result:
    """As in the paper: on the validation split, with beam search, and with no averaging of checkpoints."""
    translator = decoding.load(run, device, precision)
    model, (sources, references) = translator.model, corpus.text("valid")
    with threadpool_limits(threads, "blas"):
        perplexity = validation_perplexity(model, corpus)
    outputs = translator.translate(sources, split=False, warn=False, progress=progress, threads=threads)
    score = decoding.bleu(outputs, references).of_split(corpus, "valid")
    overlap = corpus.overlap("valid")
    log.info(
        f"{run.name}: perplexity {perplexity:.2f}, BLEU {score.bleu:.2f}" + f" ({overlap})" * bool(overlap)
    )
    return Result(row.name, model.config.seed, perplexity, score.bleu, model.parameter_count, score.signature)


def validation_perplexity(model: Transformer, corpus: Corpus) -> float:
    """For a token, and from the unsmoothed loss, so that rows with different smoothing compare."""
    split, nats, tokens = corpus.split("valid"), 0.0, 0
    piece_tokens = piece_tokens_on_cpu(model.config)
    with no_grad():
        for pairs in plan_epoch(split, piece_tokens, seed=0, epoch=0):
            for piece in micro_batches(gather(split, pairs), piece_tokens):
                loss = model.loss(*piece)
                nats, tokens = nats + float(loss.unsmoothed), tokens + loss.tokens
    if not nats / tokens < 700:
        raise UserError("training has diverged, and the perplexity is not finite: try a lower lr_scale")
    return math.exp(nats / tokens)


def _record(study: Study, folder: Path) -> None:
    """Checkpoints go only once their run's scores are on disk."""
    study.save(folder)
    write_table(study, folder)
    for row in table_rows(study.preset):
        for result in study.results_of(row):
            shutil.rmtree(folder / RUNS / run_name(row, result.seed) / CHECKPOINTS_IN_RUN, ignore_errors=True)
