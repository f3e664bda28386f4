"""A run's log as arrays. The run may still be writing it."""

import json
import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autograd import Array
from minitransformer.data.text import decoded, open_bytes
from minitransformer.runs.run_folder import LOG_FILE
from minitransformer.stored.models import BEST_IN_RUN, MODEL_IN_RUN, RECIPE_FILE, find_model
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike
from minitransformer.system.sharing import patiently

log = logging.getLogger(__name__)

_TRAINING = ("step", "loss", "learning_rate", "target_tokens", "seconds")
_VALIDATION = ("step", "valid_loss")


class History(NamedTuple):
    """Each step once, in order. What a line lacks is NaN."""

    name: str
    steps: Array
    loss: Array
    learning_rate: Array
    tokens: Array
    seconds: Array
    valid_steps: Array
    valid_loss: Array
    skipped: Array  # steps
    changed: Array  # the steps after which a resume changed a setting


def read_histories(runs: Sequence[PathLike]) -> list[History]:
    logs = list({path.resolve(): path for path in map(_find_log, runs)}.values())
    if not logs:
        raise UserError("there is nothing to plot: give at least one run")
    histories = [_read(path, name) for path, name in zip(logs, _names(logs), strict=True)]
    empty = [str(path) for path, history in zip(logs, histories, strict=True) if not len(history.steps)]
    if len(empty) == len(logs):
        raise UserError(
            f"no training step is logged in {', '.join(empty)}: wait for one, or give another run"
        )
    if empty:
        log.warning(f"no training step is logged in {', '.join(empty)}, which is left out")
    return [history for history in histories if len(history.steps)]


def _find_log(run: PathLike) -> Path:
    path = Path(run)
    if path.is_file():
        return path
    if (path / LOG_FILE).is_file() or (path / RECIPE_FILE).is_file():
        return path / LOG_FILE
    if (
        path.is_dir()
        and path.resolve().name in (MODEL_IN_RUN, BEST_IN_RUN)
        and (path.resolve().parent / LOG_FILE).is_file()
    ):
        return path.resolve().parent / LOG_FILE
    try:
        find_model(path)
    except UserError:
        problem = f"{path} holds no {LOG_FILE}" if path.exists() else f"there is no run at {path}"
    else:
        problem = f"{path} is a model, which keeps no log"
    raise UserError(f"{problem}: give the folder that `train --out` made")


def _names(logs: list[Path]) -> list[str]:
    """The shortest end of each run's path that no other has."""
    paths = [Path(os.path.abspath(path.parent if path.name == LOG_FILE else path)).parts for path in logs]

    def name(parts: tuple[str, ...]) -> str:
        for length in range(1, len(parts)):
            if sum(other[-length:] == parts[-length:] for other in paths) == 1:
                return "/".join(parts[-length:])
        return str(Path(*parts))

    return [name(parts) for parts in paths]


def _read(path: Path, name: str) -> History:
    # A run that is just starting has no log.
    lines = decoded(patiently(open_bytes, path), path) if path.exists() else []
    training, validation = {}, {}  # by step: where one was taken twice, the later line holds
    skipped, changed, unreadable = [], [], []
    for number, line in enumerate(lines, 1):
        try:
            entry = json.loads(line.lstrip("\ufeff"))
            if not math.isfinite(step := float(entry["step"])):
                raise ValueError
            if "loss" in entry:
                training[step] = _numbers(entry, _TRAINING)
            if "valid_loss" in entry:
                validation[step] = _numbers(entry, _VALIDATION)
            if entry.get("skipped"):
                skipped.append(step)
            if "changed" in entry:
                changed.append(step)
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            if line.strip() and line.endswith(("\n", "\r")):  # a line with no end is still being written
                unreadable.append(number)
    if unreadable and not training:
        raise UserError(f"{path} is not a run's log, which has one JSON object a line: give a run's folder")
    if unreadable:
        others = f" (and {len(unreadable) - 1:,} more)" if len(unreadable) > 1 else ""
        log.warning(f"{path}, line {unreadable[0]}{others} is not a line of a log, and is left out")
    columns = *_columns(training, len(_TRAINING)), *_columns(validation, len(_VALIDATION))
    return History._make([name, *columns, np.array(skipped), np.array(changed)])


def _numbers(entry: dict[str, Any], keys: Sequence[str]) -> list[float]:
    return [math.nan if entry.get(key) is None else float(entry[key]) for key in keys]


def _columns(rows: dict[float, list[float]], count: int) -> Array:
    table = np.array([rows[step] for step in sorted(rows)]).reshape(-1, count)
    return np.where(np.isfinite(table), table, np.nan).T
