"""A model on disk: a folder of its weights, its settings and its vocabulary."""

import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from autograd import Array
from minitransformer.data.vocabulary import Vocabulary
from minitransformer.model.base import Model
from minitransformer.model.config import ARCHITECTURE, DEPTHS, Config
from minitransformer.model.devices import open_device
from minitransformer.model.trained_on import TrainedOn
from minitransformer.model.transformer import Transformer
from minitransformer.stored.probe import Probe
from minitransformer.system import storage
from minitransformer.system.errors import DamagedFile, UserError
from minitransformer.system.outputs import PathLike
from minitransformer.system.user_code import named_class

log = logging.getLogger(__name__)

CONFIG_FILE, RECIPE_FILE = "config.json", "run.json"
WEIGHTS_FILE = "model.safetensors"
MODEL_IN_RUN, BEST_IN_RUN = "model", "best"
INCLUDED_MODELS = ("en-de-tiny",)

ModelClass = type[Model] | str | None  # a class, FILE.py:CLASS, or None for the paper's
T = TypeVar("T")


@dataclass
class Description:
    """config.json. Format 1 has only the first two, and format 2 the first four."""

    config: dict[str, Any]
    vocabulary_sha256: str
    trained_on: TrainedOn = field(default_factory=TrainedOn)
    model_class: str | None = None
    probe: Probe | None = None
    weights_crc32: int | None = None  # of the weights that gave the probe


class StoredModel(NamedTuple):
    """What a model's folder holds. A GPU's weights are copied to the host, and the CPU's are only viewed."""

    arrays: dict[str, Array]
    about: Description
    vocabulary: Vocabulary

    @classmethod
    def of(cls, model: Model, vocabulary: Vocabulary) -> "StoredModel":
        settings, name = model.config.to_dict(), class_name(type(model))
        about = Description(settings, vocabulary.sha256, model.trained_on, name, Probe.of(model))
        return cls(model.weights.on_host(), about, vocabulary)

    def write(self, folder: Path) -> None:
        self.vocabulary.save(folder)
        crc32 = storage.write_arrays(folder / WEIGHTS_FILE, "model", self.arrays, {})
        storage.write_json(folder / CONFIG_FILE, "model", asdict(replace(self.about, weights_crc32=crc32)))


def save_model(folder: Path, model: Model, vocabulary: Vocabulary, float16: bool = False) -> None:
    """Write the three files into a folder that exists. `float16` rounds the model, for half the size."""
    flat = model.weights.data
    if float16:
        if not abs(flat).max() <= np.finfo(np.float16).max:
            raise UserError("some weights are too large for float16: store this model without --float16")
        flat = flat.astype(np.float16)
        model.weights.assign(model.weights.views(flat))
    StoredModel.of(model, vocabulary)._replace(arrays=model.weights.on_host(flat)).write(folder)


def locate(path: PathLike) -> Path:
    """A name such as en-de-tiny means the package's own model, unless a folder here has that name."""
    is_included = str(path) in INCLUDED_MODELS and not Path(path).exists()
    return Path(__file__).parent.parent / "trained" / path if is_included else Path(path)


def find_model(path: PathLike) -> Path:
    """The folder of a MODEL, or of a RUN's best one. A run with no validation has only its last."""
    path = locate(path)
    if not path.exists():
        raise UserError(
            f"there is no model at {path}: give a folder that `train` or `average` made, "
            f"or the name {' or '.join(INCLUDED_MODELS)}"
        )
    for folder in (path, path / BEST_IN_RUN, path / MODEL_IN_RUN):
        if (folder / CONFIG_FILE).is_file():
            return folder
    raise UserError(
        f"{path} holds no model ({CONFIG_FILE} is missing): "
        "give a folder that `average` made, or a run that has saved at least once"
    )


def describe_model(path: PathLike) -> Description:
    return storage.read_json(find_model(path) / CONFIG_FILE, "model", Description)


def load_vocabulary(path: PathLike) -> Vocabulary:
    return Vocabulary.load(find_model(path), describe_model(path).vocabulary_sha256)


def read_weights(folder: Path) -> tuple[dict[str, Array], Description]:
    """Of a MODEL, with its description."""
    about, path = describe_model(folder), folder / WEIGHTS_FILE
    if not path.is_file():
        raise DamagedFile(folder, f"{WEIGHTS_FILE} is missing")
    arrays, header = storage.ArrayFile(path).read("model")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise DamagedFile(path, "some weights are not finite")
    if header.get("crc32") != about.weights_crc32:  # a run, or another tool, has just replaced them
        about.probe = None
    if header.get("format_version", 3) < 3 and folder.name in (MODEL_IN_RUN, BEST_IN_RUN):
        with suppress(OSError, UserError):  # only its run knew its data
            run = storage.read_json(folder.parent / RECIPE_FILE, "run", dict[str, Any])
            data = None if run.get("init_from") else run.get("train_sha256")
            about.trained_on = replace(about.trained_on, train_sha256=data)
    return arrays, about


def load_model(
    path: PathLike, device: str = "cpu", precision: str | None = None, model: ModelClass = None
) -> tuple[Model, Vocabulary]:
    """`precision` replaces the one that the model was trained with."""
    folder = find_model(path)
    loaded, vocabulary, is_as_stored = _load(folder, device, precision, model_class(model))
    if not is_as_stored:
        log.warning(f"{changed_code(folder)}: undo the change, or train a model with the new code")
    if folder == (run := locate(path)) / BEST_IN_RUN:
        with suppress(UserError):  # it has no checkpoint yet
            best, last = loaded.trained_on.steps, describe_model(run / MODEL_IN_RUN).trained_on.steps
            if best != last:
                log.info(f"{run} is its best model, of step {best}. Step {last} is {run / MODEL_IN_RUN}")
    return loaded, vocabulary


def require_same_code(folder: Path, kind: type[Model], cure: str) -> None:
    """For work that builds on a stored model in place, if there is one."""
    with suppress(DamagedFile):
        if (folder / CONFIG_FILE).is_file() and not _load(folder, "cpu", None, kind)[2]:
            raise UserError(f"{changed_code(folder)}: undo the change, or {cure}")


def changed_code(stored: Path) -> str:
    return f"the code has changed since {stored} was saved, and no longer gives that model's outputs"


def _load(
    folder: Path, device: str, precision: str | None, kind: type[Model]
) -> tuple[Model, Vocabulary, bool]:
    arrays, about = read_weights(folder)
    vocabulary = Vocabulary.load(folder, about.vocabulary_sha256)
    config = stored_config(about.config, about.model_class, kind, folder / CONFIG_FILE)
    if len(vocabulary) != config.vocab_size:
        raise DamagedFile(folder / CONFIG_FILE, f"vocab_size is not that of {vocabulary.file_name}")
    config = replace(config, precision=precision or config.precision)  # type: ignore[arg-type]
    loaded = kind(config, device=open_device(device, config.precision))
    if (
        about.weights_crc32 is None
        and about.model_class
        and (lacking := loaded.weights.keys() - arrays.keys())
    ):
        # Before format 3, a parameter in a dataclass was neither trained nor stored.
        log.warning(f"{folder} does not hold {min(lacking)}, which keeps its first values")
        arrays = loaded.weights.on_host() | arrays
    try:
        loaded.weights.assign(arrays)
    except UserError as error:
        raise UserError(f"cannot load {folder} as a {kind.__name__}: {error}") from None
    loaded.trained_on = about.trained_on
    return loaded, vocabulary, about.probe is None or about.probe.fits(loaded)


def model_class(model: ModelClass) -> type[Model]:
    kind = named_class(model) or Transformer
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise UserError(f"{model} is not a model's class: give a subclass of Transformer, or of Model")
    return kind


def class_name(kind: type[Model]) -> str | None:
    """As it is stored. It is only ever compared with the class that a user gives."""
    return None if kind is Transformer else kind.__name__


def stored_config(settings: Any, made_by: str | None, kind: type[Model], path: Path) -> Config:
    """The settings in one of our files, which the class named `made_by` must be the one to read."""
    if class_name(kind) != made_by:
        raise UserError(
            f"{path.parent} was made with the class {made_by}: add --model FILE.py:{made_by}, "
            f"with the file that defines it (in Python, give `load` or `train` model={made_by})"
            if made_by
            else f"{path.parent} holds the paper's model, not a {kind.__name__}: leave out --model"
        )
    for key in ARCHITECTURE:
        if not (isinstance(settings, dict) and (key in settings or key in DEPTHS)):  # format 1 has no DEPTHS
            raise DamagedFile(path, f"{key!r} is missing")
    try:
        return kind.Config.of(settings)
    except UserError as error:
        raise UserError(f"{kind.__name__} cannot take the settings of {path}: {error}") from None


def read_with_config(path: Path, stored_kind: str, record: type[T], key: str, kind: type[Model]) -> T:
    """A dataclass with a `model_class`, and that class's settings under `key`."""
    content = storage.read_json(path, stored_kind, dict[str, Any])
    found: Any = storage.as_record(content | {key: {}}, record, path)
    return replace(found, **{key: stored_config(content.get(key), found.model_class, kind, path)})
