"""A model on disk: a folder of its weights, its settings and its vocabulary."""

import filecmp
import json
import logging
import os
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from autograd import Array, to_host
from minitransformer.data.vocabulary import Vocabulary
from minitransformer.model.adapters import merged
from minitransformer.model.base import Model
from minitransformer.model.config import ARCHITECTURE, Config
from minitransformer.model.decoder_only import DecoderOnly
from minitransformer.model.devices import open_device
from minitransformer.model.encoder_only import EncoderOnly
from minitransformer.model.trained_on import TrainedOn
from minitransformer.model.transformer import Transformer
from minitransformer.pretrained import GPT2, T5, Bert, Llama, hub, published
from minitransformer.stored import old_formats
from minitransformer.stored.probe import Probe
from minitransformer.system import storage, writing
from minitransformer.system.errors import DamagedFile, UserError
from minitransformer.system.outputs import PathLike
from minitransformer.system.user_code import named_class

log = logging.getLogger(__name__)

CONFIG_FILE, RECIPE_FILE = "config.json", "run.json"
WEIGHTS_FILE, FROZEN_FILE = "model.safetensors", "frozen.safetensors"
BASE_FILE = "base.json"  # in place of FROZEN_FILE, it names the model that has those weights
MODEL_IN_RUN, BEST_IN_RUN = "model", "best"
INCLUDED_MODELS = ("en-de-tiny",)
BUILT_IN: dict[str, type[Model]] = {
    kind.__name__: kind for kind in (DecoderOnly, EncoderOnly, GPT2, T5, Llama, Bert)
}

ModelClass = (
    type[Model] | str | None
)  # a class, FILE.py:CLASS, a built-in one's name, or None for the paper's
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


class Frozen(NamedTuple):
    """A run's frozen weights, which it stores once. Its checkpoints and models hold their checksum."""

    path: Path
    crc32: int

    @classmethod
    def store(cls, folder: Path, model: Model) -> "Frozen | None":
        if not (arrays := {name: to_host(x.data) for name, x in model.weights.frozen.items()}):
            return None
        folder.mkdir(exist_ok=True)
        if model.config.lora_rank and not (folder / FROZEN_FILE).exists():
            with suppress(OSError, UserError):  # then its weights must be stored
                base = _base_named(folder / BASE_FILE) or base_of(str(model.origin))
                theirs = _weights_of_base(base)
                if _are_equal(theirs, arrays):
                    named = cls(folder / BASE_FILE, storage.crc32_of(arrays))
                    writing.write_bytes(
                        named.path, json.dumps({"model": base, "crc32": named.crc32}).encode()
                    )
                    return named
        with suppress(OSError, UserError):
            stored, header = storage.ArrayFile(path := folder / FROZEN_FILE).read("model")
            if _are_equal(stored, arrays):
                return cls(path, header["crc32"])
        return cls(folder / FROZEN_FILE, storage.write_arrays(folder / FROZEN_FILE, "model", arrays, {}))

    def link_into(self, folder: Path) -> None:
        """A hard link takes no room, and a copy of the folder is still a whole model."""
        if (path := folder / self.path.name).exists() and filecmp.cmp(self.path, path):
            return
        with writing.replacing(path) as partial:
            partial.unlink()
            try:
                os.link(self.path, partial)
            except OSError:  # this file system has none
                shutil.copy2(self.path, partial)


def _are_equal(first: dict[str, Array], second: dict[str, Array]) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def read_frozen(folder: Path, crc32: int | None) -> dict[str, Array]:
    if crc32 is None:
        return {}
    if not (path := folder / FROZEN_FILE).is_file() and (base := _base_named(folder / BASE_FILE)):
        try:
            arrays = {name: np.ascontiguousarray(x, np.float32) for name, x in _weights_of_base(base).items()}
            problem = "has changed" if storage.crc32_of(arrays) != crc32 else ""
        except UserError as error:
            problem = f"cannot be opened ({error})"
        if problem:
            raise UserError(
                f"these adapters were trained on {base}, which {problem}: put that model back, "
                f"or write where it now is in {folder / BASE_FILE}"
            )
        return arrays
    if not path.is_file():
        raise DamagedFile(folder, f"{FROZEN_FILE} is missing")
    arrays, header = storage.ArrayFile(path).read("model")
    if header.get("crc32") != crc32:
        raise DamagedFile(path, "it belongs to another model")
    return arrays


def base_of(origin: str) -> str:
    """The model that has the frozen weights of a run that starts from `origin`."""
    if hub.is_published(origin):
        return origin
    return _base_named(find_model(origin) / BASE_FILE) or str(find_model(origin))


def _base_named(file: Path) -> str | None:
    return str(hub.read_json(file).get("model")) if file.is_file() else None


def _weights_of_base(base: str) -> dict[str, Array]:
    """Without any head, which is trained beside the adapters."""
    if hub.is_published(base):
        config = published.read_config(base, published.family_of(base), published.read_vocabulary(base))
        arrays = published.read_weights(base, config)
    elif _base_named(find_model(base) / BASE_FILE):
        raise UserError("it has only adapters")
    else:
        arrays = read_weights(find_model(base))[0]
    return {name: array for name, array in arrays.items() if not name.startswith(("head.", "adapters."))}


class StoredModel(NamedTuple):
    """What a model's folder holds. A GPU's weights are copied to the host, and the CPU's are only viewed."""

    arrays: dict[str, Array]
    about: Description
    vocabulary: Vocabulary
    frozen: Frozen | None  # if those are not among the arrays

    @classmethod
    def of(cls, model: Model, vocabulary: Vocabulary, frozen: Frozen | None = None) -> "StoredModel":
        settings, name, weights = model.config.to_dict(), class_name(type(model)), model.weights
        about = Description(settings, vocabulary.sha256, model.trained_on, name, Probe.of(model))
        return cls(weights.on_host(weights.data if frozen else None), about, vocabulary, frozen)

    def write(self, folder: Path) -> None:
        self.vocabulary.save(folder)
        if self.frozen:
            self.frozen.link_into(folder)
        header = {"frozen_crc32": self.frozen.crc32} if self.frozen else {}
        crc32 = storage.write_arrays(folder / WEIGHTS_FILE, "model", self.arrays, header)
        write_description(folder, replace(self.about, weights_crc32=crc32))


def write_description(folder: Path, about: Description) -> None:
    storage.write_json(folder / CONFIG_FILE, "model", asdict(about))


def save_model(folder: Path, model: Model, vocabulary: Vocabulary, float16: bool = False) -> None:
    """Write its files into a folder that exists. `float16` rounds the model, for half the size."""
    arrays = model.weights.on_host()
    if float16:
        if not all(abs(array).max() <= np.finfo(np.float16).max for array in arrays.values()):
            raise UserError("some weights are too large for float16: store this model without --float16")
        arrays = {name: array.astype(np.float16) for name, array in arrays.items()}
        model.weights.assign(arrays)
    StoredModel.of(model, vocabulary)._replace(arrays=arrays).write(folder)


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


def describe_model(path: PathLike, kind: type[Model] = Transformer) -> Description:
    content = storage.read_json(file := find_model(path) / CONFIG_FILE, "model", dict[str, Any])
    return storage.as_record(old_formats.without_consistency(content, "config", kind), Description, file)


def load_vocabulary(path: PathLike) -> Vocabulary:
    return Vocabulary.load(find_model(path), describe_model(path).vocabulary_sha256)


def read_weights(folder: Path, kind: type[Model] = Transformer) -> tuple[dict[str, Array], Description]:
    """All the weights in a model's folder, and its description."""
    about, path = describe_model(folder, kind), folder / WEIGHTS_FILE
    if not path.is_file():
        raise DamagedFile(folder, f"{WEIGHTS_FILE} is missing")
    arrays, header = storage.ArrayFile(path).read("model")
    arrays |= read_frozen(folder, header.get("frozen_crc32"))
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise DamagedFile(path, "some weights are not finite")
    if header.get("crc32") != about.weights_crc32:  # a run, or another tool, has just replaced them
        about.probe = None
    if header.get("format_version", 3) < 3 and folder.name in (MODEL_IN_RUN, BEST_IN_RUN):
        with suppress(OSError, UserError):  # format 2 stored the data's hash only in the run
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
    """Refuse to build on a stored model whose code has changed since it was saved."""
    with suppress(DamagedFile):
        if (folder / CONFIG_FILE).is_file() and not _load(folder, "cpu", None, kind)[2]:
            raise UserError(f"{changed_code(folder)}: undo the change, or {cure}")


def changed_code(stored: Path) -> str:
    return f"the code has changed since {stored} was saved, and no longer gives that model's outputs"


def _load(
    folder: Path, device: str, precision: str | None, kind: type[Model]
) -> tuple[Model, Vocabulary, bool]:
    arrays, about = read_weights(folder, kind)
    vocabulary = Vocabulary.load(folder, about.vocabulary_sha256)
    config = stored_config(about.config, about.model_class, kind, folder / CONFIG_FILE)
    if len(vocabulary) != config.vocab_size:
        raise DamagedFile(folder / CONFIG_FILE, f"vocab_size is not that of {vocabulary.file_name}")
    config = replace(config, precision=precision or config.precision)  # type: ignore[arg-type]
    if config.lora_rank:  # merged, they cost no time
        arrays, config = merged(arrays), replace(config, lora_rank=0)
    loaded = kind.blank(config, open_device(device, config.precision, kind.suits_fp16))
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
    kind = BUILT_IN.get(str(model)) or named_class(model) or Transformer
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise UserError(
            f"{model} is not a model's class: give a subclass of Transformer, DecoderOnly or Model. "
            "A task goes with --task, and only to train"
        )
    return kind


def class_name(kind: type[Model]) -> str | None:
    """The name that is stored. It is only compared with the class that a user gives, never imported."""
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
        if not (isinstance(settings, dict) and (key in settings or key in old_formats.LATER_SETTINGS)):
            raise DamagedFile(path, f"{key!r} is missing")
    try:
        return kind.Config.of(old_formats.settings_today(settings, kind))
    except UserError as error:
        raise UserError(f"{kind.__name__} cannot take the settings of {path}: {error}") from None


def read_with_config(path: Path, stored_kind: str, record: type[T], key: str, kind: type[Model]) -> T:
    """A dataclass with a `model_class`, and that class's settings under `key`."""
    content = old_formats.without_consistency(storage.read_json(path, stored_kind, dict[str, Any]), key, kind)
    found: Any = storage.as_record(content | {key: {}}, record, path)
    return replace(found, **{key: stored_config(content.get(key), found.model_class, kind, path)})
