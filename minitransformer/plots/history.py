"""A run's log as arrays, and ways to smooth them. The run may still be writing the log."""

import json
import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from autograd import Array
from minitransformer.data.text import decoded, open_bytes
from minitransformer.runs.run_folder import LOG_FILE
from minitransformer.stored.models import BEST_IN_RUN, MODEL_IN_RUN, RECIPE_FILE, find_model
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike
from minitransformer.system.sharing import patiently

log = logging.getLogger(__name__)

MAX_POINTS = 2000  # more than a panel has pixels across
_TRAINING = ("step", "loss", "learning_rate", "target_tokens", "seconds")
_VALIDATION = ("step", "valid_loss")


class History:
    """Each array has each step once, in order. What a line of the log lacks is NaN."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.skipped: list[float] = []  # the steps whose gradient was not finite
        self.changed: list[float] = []  # the steps after which a resume changed a setting
        self.is_cross_entropy = False  # a task of the user's own may minimise anything
        training, validation = {}, {}  # by step, so that of two lines for one step the later is kept
        unreadable = []
        lines = decoded(patiently(open_bytes, path), path) if path.exists() else []  # a new run has no log
        for number, line in enumerate(lines, 1):
            try:
                entry = json.loads(line.lstrip("\ufeff"))
                if not math.isfinite(step := float(entry["step"])):
                    raise ValueError
                if "loss" in entry:
                    training[step] = np.array([entry.get(key) for key in _TRAINING], float)
                if "valid_loss" in entry:
                    validation[step] = np.array([entry.get(key) for key in _VALIDATION], float)
                if entry.get("skipped"):
                    self.skipped.append(step)
                if "changed" in entry:
                    self.changed.append(step)
                self.is_cross_entropy |= "unsmoothed_loss" in entry or "valid_perplexity" in entry
            except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
                if line.strip() and line.endswith(("\n", "\r")):  # a line with no end is still being written
                    unreadable.append(number)
        if unreadable and not training:
            raise UserError(f"{path} is not a run's log, with one JSON object a line: give a run's folder")
        if unreadable:
            others = f" (and {len(unreadable) - 1:,} more)" if len(unreadable) > 1 else ""
            log.warning(f"{path}, line {unreadable[0]}{others} is not a line of a log, and is left out")
        self.steps, self.loss, self.learning_rate, self.tokens, self.seconds = _columns(training, _TRAINING)
        self.valid_steps, self.valid_loss = _columns(validation, _VALIDATION)


def _columns(rows: dict[float, Array], keys: Sequence[str]) -> Array:
    table = np.array([rows[step] for step in sorted(rows)]).reshape(-1, len(keys))
    return np.where(np.isfinite(table), table, np.nan).T


def read_histories(runs: Sequence[PathLike]) -> list[History]:
    logs = list({path.resolve(): path for path in map(_find_log, runs)}.values())
    if not logs:
        raise UserError("there is nothing to plot: give at least one run")
    folders = [Path(os.path.abspath(path.parent if path.name == LOG_FILE else path)) for path in logs]
    histories = [History(path, _name(folder, folders)) for path, folder in zip(logs, folders, strict=True)]
    empty = ", ".join(str(history.path) for history in histories if not len(history.steps))
    if not (started := [history for history in histories if len(history.steps)]):
        raise UserError(f"no training step is logged in {empty}: wait for one, or give another run")
    if empty:
        log.warning(f"no training step is logged in {empty}, which is left out")
    return started


def _find_log(run: PathLike) -> Path:
    path = Path(run)
    if path.is_file():
        return path
    if (path / LOG_FILE).is_file() or (path / RECIPE_FILE).is_file():
        return path / LOG_FILE
    beside = path.resolve().parent / LOG_FILE
    if path.is_dir() and path.resolve().name in (MODEL_IN_RUN, BEST_IN_RUN) and beside.is_file():
        return beside
    try:
        find_model(path)
        problem = f"{path} is a model, which keeps no log"
    except UserError:
        problem = f"{path} holds no {LOG_FILE}" if path.exists() else f"there is no run at {path}"
    raise UserError(f"{problem}: give the folder that `train --out` made")


def _name(run: Path, runs: list[Path]) -> str:
    """The shortest end of a run's path that no other run's has."""
    for length in range(1, len(run.parts)):
        if sum(other.parts[-length:] == run.parts[-length:] for other in runs) == 1:
            return "/".join(run.parts[-length:])
    return str(run)


def moving_mean(values: Array, half_window: int) -> Array:
    """Centred, so that it does not lag. The window narrows at both ends, and NaN is skipped."""
    index = np.arange(len(values))
    half = np.minimum(half_window, np.minimum(index // 4, index[::-1] + 10))
    return moving_ratio(np.nancumsum(values), np.cumsum(~np.isnan(values)), half)


def moving_ratio(amount: Array, per: Array, half_window: int | Array) -> Array:
    """Around each point, the growth of one running total over that of another: tokens per second, say."""
    index = np.arange(len(amount))
    start, stop = np.maximum(index - half_window, 0), np.minimum(index + half_window + 1, len(amount))
    amount, per = np.r_[0, amount], np.r_[0, per]
    growth = per[stop] - per[start]
    return (amount[stop] - amount[start]) / np.where(growth > 0, growth, np.nan)


def downsample(x: Array, y: Array) -> tuple[Array, Array]:
    """Keep both ends, and the lowest and highest point of each chunk, so that no spike is lost."""
    if len(y) <= MAX_POINTS:
        return x, y
    chunks = np.array_split(np.flatnonzero(~np.isnan(y)), MAX_POINTS // 2 - 1)
    extremes = [chunk[pick(y[chunk])] for chunk in chunks if len(chunk) for pick in (np.argmin, np.argmax)]
    kept = np.unique([0, *extremes, len(y) - 1])
    return x[kept], y[kept]
