"""Checkpoints: everything that resuming needs, in one file. Also their average (section 6.1)."""

import functools
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from autograd import to_host
from autograd.arrays import on_gpu
from minitransformer.data.vocabulary import Vocabulary
from minitransformer.model import Model
from minitransformer.model.config import ARCHITECTURE
from minitransformer.stored import old_formats
from minitransformer.stored.models import (
    MODEL_IN_RUN,
    ModelClass,
    StoredModel,
    changed_code,
    describe_model,
    find_model,
    load_vocabulary,
    read_frozen,
    save_model,
)
from minitransformer.stored.opening import class_of, open_config
from minitransformer.stored.probe import Probe
from minitransformer.system import storage, writing
from minitransformer.system.errors import DamagedFile, UserError
from minitransformer.system.outputs import PathLike
from minitransformer.system.sharing import patiently
from minitransformer.training.optimiser_state import OptimiserState
from minitransformer.training.progress import Progress

log = logging.getLogger(__name__)

CHECKPOINTS_IN_RUN = "checkpoints"


@dataclass
class Checkpoint:
    """The header of one. Format 1, which knew only Adam, has the first three. Format 2 has no probe."""

    config: dict[str, Any]
    vocabulary_sha256: str
    progress: Progress
    optimiser: str = "Adam(beta1=0.9, beta2=0.98, epsilon=1e-09, updates=0)"
    optimiser_state: list[Any] = field(default_factory=list)
    trained: list[str] | None = None  # the optimiser's parameters, in its order
    probe: Probe | None = None
    frozen_crc32: int | None = None  # of the run's file of frozen weights


# What a checkpoint holds beside it. Each array that is laid out like the weights is a dict, by their names.
Arrays = dict[str, Any]


def list_checkpoints(run: Path) -> list[Path]:
    """Oldest first."""
    paths = (run / CHECKPOINTS_IN_RUN).glob("step-*.safetensors")
    return sorted((path for path in paths if path.stem[5:].isdecimal()), key=checkpoint_step)


def checkpoint_step(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def take_checkpoint(
    run: Path, model: StoredModel, state: OptimiserState, progress: Progress
) -> Callable[[], object]:
    """Gives the function that writes it. On a GPU, that holds copies of everything, so training can go on."""
    weights, (packed, own) = state.weights, state.pack()
    arrays = {f"weights/{name}": array for name, array in model.arrays.items()}
    for prefix, array in own.items():
        array = array.copy() if on_gpu(weights.data) and not on_gpu(array) else to_host(array)
        if array.shape == weights.data.shape:
            arrays |= {f"{prefix}/{name}": view for name, view in weights.views(array).items()}
        else:
            arrays[prefix] = array
    about = model.about
    header = Checkpoint(
        about.config,
        about.vocabulary_sha256,
        progress,
        state.description,
        packed,
        state.trained,
        about.probe,
        model.frozen and model.frozen.crc32,
    )
    path = run / CHECKPOINTS_IN_RUN / f"step-{progress.step:08}.safetensors"
    path.parent.mkdir(exist_ok=True)
    return functools.partial(storage.write_arrays, path, "checkpoint", arrays, asdict(header))


def delete_old_checkpoints(run: Path, keep: int) -> None:
    """Call this only once the newest checkpoint is safely on disk."""
    for old in list_checkpoints(run)[:-keep]:
        with suppress(PermissionError):  # on Windows, while it is being averaged. The next save tries again
            old.unlink()


def load_checkpoint(file: storage.ArrayFile) -> tuple[Checkpoint, Arrays]:
    stored, content = file.read("checkpoint")
    arrays: Arrays = {}
    for key, array in stored.items():
        prefix, _, name = key.partition("/")
        arrays[prefix] = arrays.get(prefix, {}) | {name: array} if name else array
    content = old_formats.checkpoint_today(content, arrays.setdefault("weights", {}))
    checkpoint = storage.as_record(content, Checkpoint, file.path)
    arrays["weights"] |= read_frozen(file.path.parent, checkpoint.frozen_crc32)
    return checkpoint, arrays


def resume(run: Path, model: Model, vocabulary: Vocabulary, state: OptimiserState) -> Progress | None:
    """Put back the weights and the optimiser's state, if the run has saved any."""
    if not (found := newest_checkpoint(run)):
        return None
    (checkpoint, arrays), cure = found, "or start a new run from this one's weights with --init-from"
    if checkpoint.vocabulary_sha256 != vocabulary.sha256:
        raise UserError(f"{list_checkpoints(run)[-1]} belongs to another run: move it out of this folder")
    if checkpoint.optimiser != state.description:
        raise UserError(
            f"{run} was trained with {checkpoint.optimiser}, not {state.description}: "
            f"give the same --optimiser FILE.py:CLASS (in Python, optimiser=), {cure}"
        )
    if (checkpoint.trained or list(state.weights)) != state.trained:
        raise UserError(f"the model has other weights to train than {run} had: undo that change, {cure}")
    state.weights.assign(arrays["weights"])
    if checkpoint.probe and not checkpoint.probe.fits(model):
        raise UserError(f"{changed_code(run)}: undo the change, {cure} and another --out")
    state.restore(checkpoint.optimiser_state, arrays)
    return checkpoint.progress


def newest_checkpoint(run: Path) -> tuple[Checkpoint, Arrays] | None:
    """The newest one that can be read. Damaged ones after it are named, and renamed out of the way."""
    damaged: dict[Path, DamagedFile] = {}
    for path in reversed(list_checkpoints(run)):
        try:
            checkpoint = load_checkpoint(storage.ArrayFile(path))
        except DamagedFile as error:
            damaged[path] = error
            continue
        for bad, why in damaged.items():
            log.warning(f"{why.problem}, so the run resumes from {path.name}")
            patiently(bad.replace, bad.with_suffix(".damaged"))
        return checkpoint
    if damaged:
        raise UserError(
            f"{next(iter(damaged.values())).problem}, and no earlier checkpoint can be read: "
            f"start a new run, with --init-from {run} to keep the weights"
        )
    return None


def average(
    run: PathLike, out: PathLike, last: int = 5, *, float16: bool = False, model: ModelClass = None
) -> list[int]:
    """Write a model whose weights are the mean of the run's `last` checkpoints. Returns their steps."""
    files = _open_newest(Path(run), last)
    steps = [checkpoint_step(file.path) for file in files]
    newest = find_model(Path(run, MODEL_IN_RUN))
    about, vocabulary, kind = describe_model(newest), load_vocabulary(newest), class_of(Path(run), model)
    mean = kind(open_config(newest, kind))
    mean.trained_on = replace(about.trained_on, steps=steps[-1])
    with writing.new_folder(Path(out)) as folder:
        total = np.zeros(mean.weights.data.size)
        for file in files:
            checkpoint, arrays = load_checkpoint(file)
            theirs = {
                key: getattr(mean.config, key) for key in old_formats.LATER_SETTINGS
            } | checkpoint.config
            differing = [key for key in ARCHITECTURE if theirs.get(key) != getattr(mean.config, key)]
            if differing or checkpoint.vocabulary_sha256 != vocabulary.sha256:
                raise UserError(
                    f"{file.path} and the run's model differ in "
                    f"{', '.join(differing) or 'their vocabulary'}: average those of one run only"
                )
            mean.weights.assign(arrays["weights"])
            total += mean.weights.data
            del arrays  # checkpoints are large, so we hold one at a time
        if checkpoint.probe and not checkpoint.probe.fits(
            mean
        ):  # the average would store the new code's outputs
            raise UserError(f"{changed_code(Path(run))}: undo the change to average it")
        mean.weights.data[...] = total / last
        save_model(folder, mean, vocabulary, float16)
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
