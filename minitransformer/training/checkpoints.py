"""Checkpoints: everything that resuming needs, in one file. Also their average (section 6.1)."""

import dataclasses
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autograd import Array
from minitransformer.data.vocabulary import Vocabulary
from minitransformer.model import Config, Transformer
from minitransformer.model.config import ARCHITECTURE
from minitransformer.model.files import MODEL_IN_RUN, save_model, stored_config, stored_trained_on
from minitransformer.system import storage, writing
from minitransformer.system.errors import DamagedFile, UserError
from minitransformer.system.outputs import PathLike
from minitransformer.training.adam import Adam
from minitransformer.training.workers import NOTHING, Totals

log = logging.getLogger(__name__)

CHECKPOINTS_IN_RUN = "checkpoints"


@dataclass
class Progress:
    """How far a run has come. Dropout and shuffling follow from these and the seed."""

    step: int = 0
    epoch: int = 0
    batch: int = 0  # the next one of that epoch
    target_tokens: int = 0
    seconds: float = 0.0
    loss_scale: float = 0.0  # fp16 only
    calm_updates: int = 0  # since that scale last changed
    # So that the log, too, goes on as if there had been no break.
    log_window: Totals = NOTHING  # of the steps since the last multiple of log_every
    op_versions: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # as last logged

    def __post_init__(self) -> None:
        self.log_window = Totals(*self.log_window)  # JSON gives a list


class Checkpoint(NamedTuple):
    path: Path
    config: Config
    vocabulary_sha256: str
    progress: Progress
    updates: int  # Adam's count, which leaves out skipped steps
    arrays: dict[str, Array]

    def group(self, prefix: str) -> dict[str, Array]:
        return {name.partition("/")[2]: a for name, a in self.arrays.items() if name.startswith(f"{prefix}/")}

    def restore(self, adam: Adam) -> None:
        """Put back Adam's state, and the weights that it works on."""
        for prefix, flat in _buffers(adam).items():
            adam.weights.assign(self.group(prefix), flat)
        adam.updates = self.updates


def _buffers(adam: Adam) -> dict[str, Array]:
    return {"weights": adam.weights.data, "adam_mean": adam.mean, "adam_mean_square": adam.mean_square}


def list_checkpoints(run: Path) -> list[Path]:
    """Oldest first."""
    paths = (run / CHECKPOINTS_IN_RUN).glob("step-*.safetensors")
    return sorted((path for path in paths if path.stem[5:].isdecimal()), key=checkpoint_step)


def checkpoint_step(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def save_checkpoint(
    run: Path, config: Config, vocabulary: Vocabulary, adam: Adam, progress: Progress
) -> None:
    arrays = {
        f"{prefix}/{name}": view
        for prefix, flat in _buffers(adam).items()
        for name, view in adam.weights.on_host(flat).items()
    }
    content = {
        "config": config.to_dict(),
        "vocabulary_sha256": vocabulary.sha256,
        "progress": dataclasses.asdict(progress),
        "updates": adam.updates,
    }
    path = run / CHECKPOINTS_IN_RUN / f"step-{progress.step:08}.safetensors"
    path.parent.mkdir(exist_ok=True)
    storage.write_arrays(path, "checkpoint", arrays, content)


def delete_old_checkpoints(run: Path, keep: int) -> None:
    """Only when the new one is safely on disk."""
    for old in list_checkpoints(run)[:-keep]:
        with suppress(PermissionError):  # on Windows, while it is being averaged. The next save tries again
            old.unlink()


def load_checkpoint(source: Path | storage.ArrayFile) -> Checkpoint:
    file = storage.ArrayFile(source) if isinstance(source, Path) else source
    (arrays, content), path = file.read("checkpoint"), file.path
    try:
        progress = Progress(**content["progress"])
    except TypeError:
        raise DamagedFile(path, "its progress cannot be read") from None
    config = stored_config(content["config"], path)
    return Checkpoint(path, config, content["vocabulary_sha256"], progress, content["updates"], arrays)


def newest_checkpoint(run: Path) -> Checkpoint | None:
    """The newest one that can be read. Damaged ones after it are named, and renamed out of the way."""
    damaged: dict[Path, DamagedFile] = {}
    for path in reversed(list_checkpoints(run)):
        try:
            checkpoint = load_checkpoint(path)
        except DamagedFile as error:
            damaged[path] = error
            continue
        for bad, why in damaged.items():
            log.warning(f"{why.problem}, so the run resumes from {path.name}")
            bad.replace(bad.with_suffix(".damaged"))
        return checkpoint
    if damaged:
        raise UserError(
            f"{next(iter(damaged.values())).problem}, and no earlier checkpoint can be read: "
            f"start a new run, with --init-from {run} to keep the weights"
        )
    return None


def average(run: PathLike, out: PathLike, last: int = 5, *, float16: bool = False) -> list[int]:
    """Write a model whose weights are the mean of the run's `last` checkpoints. Returns their steps."""
    files = _open_newest(Path(run), last)
    steps = [checkpoint_step(file.path) for file in files]
    with writing.new_folder(Path(out)) as folder:
        newest = load_checkpoint(files[-1])
        vocabulary = Vocabulary.load(Path(run) / MODEL_IN_RUN, newest.vocabulary_sha256)
        model = Transformer(newest.config, newest.group("weights"))
        model.trained_on = stored_trained_on(Path(run) / MODEL_IN_RUN)._replace(steps=steps[-1])
        del newest  # checkpoints are large, so we hold one at a time
        total = model.weights.data.astype(np.float64)
        for file in files[:-1]:
            checkpoint = load_checkpoint(file)
            differing = [key for key in checkpoint.config.differences(model.config) if key in ARCHITECTURE]
            if differing or checkpoint.vocabulary_sha256 != vocabulary.sha256:
                raise UserError(
                    f"{file.path} and step {steps[-1]} differ in "
                    f"{', '.join(differing) or 'their vocabulary'}: average those of one run only"
                )
            model.weights.assign(checkpoint.group("weights"))
            total += model.weights.data
            del checkpoint
        model.weights.data[...] = total / last
        save_model(folder, model, vocabulary, float16)
    return steps


def _open_newest(run: Path, count: int) -> list[storage.ArrayFile]:
    """All at once, since a run that is still training deletes its old ones."""
    paths = list_checkpoints(run)
    if not paths:
        raise UserError(f"{run} has no checkpoints: give the folder of a run that has saved some")
    if not 1 <= count <= len(paths):
        raise UserError(
            f"cannot average {count} checkpoints, since {run} has {len(paths)}: "
            f"use --last 1 to {len(paths)}, or train with a smaller save_every and a larger keep_checkpoints"
        )
    try:
        return list(map(storage.ArrayFile, paths[-count:]))
    except FileNotFoundError:
        if list_checkpoints(run) == paths:
            raise
        return _open_newest(run, count)
