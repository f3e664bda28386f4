"""The folder of a run: its lock, its log and its current model."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from minitransformer import storage
from minitransformer.data import Vocabulary
from minitransformer.data.disk import claim
from minitransformer.errors import UserError
from minitransformer.model import Transformer
from minitransformer.model.files import CONFIG_FILE, MODEL_IN_RUN, save_model
from minitransformer.training.checkpoints import CHECKPOINTS_IN_RUN
from minitransformer.training.recipe import RECIPE_FILE

LOG_FILE = "log.jsonl"
LOCK_PATIENCE = 3  # seconds. mpiexec can return while its ranks are still dying


def is_taken(run: Path) -> bool:
    """Does the folder hold anything that a new run would overwrite or hide?"""
    names = RECIPE_FILE, LOG_FILE, CHECKPOINTS_IN_RUN, MODEL_IN_RUN, CONFIG_FILE
    return any((run / name).exists() for name in names)


@contextmanager
def locked(run: Path) -> Iterator[None]:
    """Be the only writer. The system frees the lock however the process ends, so it is never stale."""
    run.mkdir(parents=True, exist_ok=True)
    with (run / ".lock").open("ab") as file:
        deadline = time.monotonic() + LOCK_PATIENCE
        while not claim(file):
            if time.monotonic() > deadline:
                raise UserError(f"another run is training in {run}: stop it, or choose another --out")
            time.sleep(0.05)
        yield


def remove_partial_files(run: Path) -> None:
    """Delete what a killed process was still writing."""
    for folder in (run, run / CHECKPOINTS_IN_RUN, run / MODEL_IN_RUN):
        for path in folder.glob(f".*{storage.PARTIAL}"):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def publish_model(run: Path, model: Transformer, vocabulary: Vocabulary) -> None:
    """Make this RUN/model. Shape and vocabulary never change, so a reader finds a whole model at any time."""
    if (run / MODEL_IN_RUN).exists():
        save_model(run / MODEL_IN_RUN, model, vocabulary)
    else:
        with storage.new_folder(run / MODEL_IN_RUN) as folder:
            save_model(folder, model, vocabulary)


class Log:
    """log.jsonl. Opening it drops the lines after `step`, since those steps will be taken again."""

    def __init__(self, run: Path, step: int) -> None:
        self.path = run / LOG_FILE
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        storage.write_bytes(self.path, b"".join(line + b"\n" for line in lines if _is_up_to(line, step)))

    def write(self, entry: Mapping[str, Any]) -> None:
        with self.path.open("ab") as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def flush_to_disk(self) -> None:
        """Before a checkpoint, so that a power cut leaves no gap in the log."""
        with self.path.open("ab") as file:
            os.fsync(file.fileno())


def _is_up_to(line: bytes, step: int) -> bool:
    try:
        return bool(json.loads(line)["step"] <= step)
    except (ValueError, KeyError, TypeError):  # cut short by a kill
        return False
