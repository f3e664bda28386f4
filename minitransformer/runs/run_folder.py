"""The folder of a run: its lock, its log and its current model."""

import itertools
import json
import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from autograd import to_host
from minitransformer.data import Vocabulary
from minitransformer.data.corpus import INDEX_FILE
from minitransformer.model import Model
from minitransformer.runs.board import Board
from minitransformer.stored.models import (
    BEST_IN_RUN,
    CONFIG_FILE,
    MODEL_IN_RUN,
    RECIPE_FILE,
    WEIGHTS_FILE,
    Frozen,
    StoredModel,
    describe_model,
    load_model,
)
from minitransformer.system import writing
from minitransformer.system.errors import UserError
from minitransformer.system.sharing import patiently
from minitransformer.training.checkpoints import CHECKPOINTS_IN_RUN, list_checkpoints

log = logging.getLogger(__name__)

LOG_FILE = "log.jsonl"
LOCK_PATIENCE = 3  # seconds. mpiexec can return while its ranks are still dying


def is_taken(run: Path) -> bool:
    """Does the folder hold anything that a new run would overwrite or hide?"""
    names = RECIPE_FILE, LOG_FILE, CHECKPOINTS_IN_RUN, MODEL_IN_RUN, BEST_IN_RUN, CONFIG_FILE, INDEX_FILE
    return any((run / name).exists() for name in names)


@contextmanager
def locked(run: Path) -> Iterator[None]:
    """Be the only writer. The system frees the lock however the process ends, so it is never stale."""
    run.mkdir(parents=True, exist_ok=True)
    with (run / ".lock").open("ab") as file:
        deadline = time.monotonic() + LOCK_PATIENCE
        while writing.claim(file) is False:
            if time.monotonic() > deadline:
                raise UserError(f"another run is training in {run}: stop it, or choose another --out")
            time.sleep(0.05)
        yield


def remove_partial_files(run: Path) -> None:
    """Delete what a killed process was still writing."""
    ours = RECIPE_FILE, LOG_FILE, MODEL_IN_RUN, BEST_IN_RUN, "ablation.json"
    patterns = [f".{name}.*{writing.PARTIAL}" for name in ours]
    for folder in (CHECKPOINTS_IN_RUN, MODEL_IN_RUN, BEST_IN_RUN):
        patterns += [f"{folder}/.*{writing.PARTIAL}", f"{folder}/.tmp??????"]  # the latter are safetensors'
    for pattern in patterns:
        for path in run.glob(pattern):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def require_resumable(run: Path) -> None:
    if (run / MODEL_IN_RUN / WEIGHTS_FILE).exists() and not list_checkpoints(run):
        raise UserError(
            f"{run} has a model but no checkpoints, so resuming would start afresh and overwrite it: "
            f"train it further with --init-from {run} and another --out"
        )


def keep_later_model(run: Path, resumed: Model, step: int) -> None:
    """If the run goes back to `step`, its model may be the only copy of later weights."""
    with suppress(UserError, FileNotFoundError):  # there is none, or it is damaged
        later = describe_model(run / MODEL_IN_RUN).trained_on.steps  # 0 in format 1, which does not say
        if later > step or (
            not later
            and (load_model(run / MODEL_IN_RUN)[0].weights.data != to_host(resumed.weights.data)).any()
        ):
            name = f"{MODEL_IN_RUN}-step-{later or 'unknown'}"
            places = (run / (name + "+" * again) for again in itertools.count())
            kept = next(place for place in places if not place.exists())
            patiently((run / MODEL_IN_RUN).rename, kept)
            log.warning(f"the run goes back to step {step}, so its later model is kept as {kept}")


def pace(run: Path) -> float:
    """The steps that it has taken a second, or 0 before the first."""
    path = run / LOG_FILE
    for line in reversed(patiently(path.read_bytes).splitlines() if path.exists() else []):
        with suppress(ValueError, KeyError, TypeError, ZeroDivisionError):  # not a whole line of training
            entry = json.loads(line)
            return float(entry["step"] / entry["seconds"])
    return 0


def model_at(step: int, model: Model, vocabulary: Vocabulary, frozen: Frozen | None) -> StoredModel:
    model.trained_on = replace(model.trained_on, steps=step)
    return StoredModel.of(model, vocabulary, frozen)


def publish_model(folder: Path, model: StoredModel) -> None:
    """Shape and vocabulary never change, so a reader finds a whole model at any time."""
    with nullcontext(folder) if folder.exists() else writing.new_folder(folder) as place:
        model.write(place)


class Log:
    """log.jsonl. Opening it drops the lines after `step`, since those steps will be taken again."""

    def __init__(self, run: Path, step: int, tensorboard: bool = False) -> None:
        self.path = run / LOG_FILE
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        kept = [line for line in lines if _is_up_to(line, step)]
        writing.write_bytes(self.path, b"".join(line + b"\n" for line in kept))
        self.board = Board(run, map(json.loads, kept)) if tensorboard else None

    def write(self, entry: Mapping[str, Any]) -> None:
        with writing.create(self.path, "a") as file:
            file.write(json.dumps(entry).encode() + b"\n")
        if self.board:
            self.board.write([entry])

    def close(self) -> None:
        if self.board:
            self.board.writer.close()

    def flush_to_disk(self) -> None:
        """Before a checkpoint, so that a power cut leaves no gap in the log."""
        with writing.naming(self.path), self.path.open("ab") as file:
            os.fsync(file.fileno())


def _is_up_to(line: bytes, step: int) -> bool:
    try:
        return bool(json.loads(line)["step"] <= step)
    except (ValueError, KeyError, TypeError):  # cut short by a kill
        return False
