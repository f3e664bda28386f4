"""A model on disk: a folder of its weights, its settings and its vocabulary."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from minitransformer.data.vocabulary import VOCABULARY_FILE, Vocabulary
from minitransformer.model.config import ARCHITECTURE, Config, checked_settings
from minitransformer.model.devices import open_device
from minitransformer.model.trained_on import TrainedOn
from minitransformer.model.transformer import Transformer
from minitransformer.system import storage
from minitransformer.system.errors import DamagedFile, UserError
from minitransformer.system.outputs import PathLike

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
MODEL_IN_RUN = "model"
INCLUDED_MODELS = ("en-de-tiny",)


def save_model(folder: Path, model: Transformer, vocabulary: Vocabulary, float16: bool = False) -> None:
    """Write the three files into a folder that exists. `float16` halves the size, and loads as float32."""
    flat = model.weights.data
    if float16 and not abs(flat).max() <= np.finfo(np.float16).max:
        raise UserError("some weights are too large for float16: store this model without --float16")
    vocabulary.save(folder)
    arrays = model.weights.on_host(flat.astype(np.float16) if float16 else flat)
    storage.write_arrays(folder / WEIGHTS_FILE, "model", arrays, {})
    content = {"config": model.config.to_dict(), "vocabulary_sha256": vocabulary.sha256}
    content["trained_on"] = model.trained_on._asdict()
    storage.write_json(folder / CONFIG_FILE, "model", content)


def locate(path: PathLike) -> Path:
    """A name such as en-de-tiny means the package's own model, unless a folder here has that name."""
    is_included = str(path) in INCLUDED_MODELS and not Path(path).exists()
    return Path(__file__).parent.parent / "trained" / path if is_included else Path(path)


def find_model(path: PathLike) -> Path:
    """The folder of a MODEL, or of a RUN's current one."""
    path = locate(path)
    if not path.exists():
        raise UserError(
            f"there is no model at {path}: give a folder that `train` or `average` made, "
            f"or the name {' or '.join(INCLUDED_MODELS)}"
        )
    for folder in (path, path / MODEL_IN_RUN):
        if (folder / CONFIG_FILE).is_file():
            return folder
    raise UserError(
        f"{path} holds no model ({CONFIG_FILE} is missing): "
        "give a folder that `average` made, or a run that has saved at least once"
    )


def load_model(
    path: PathLike, device: str = "cpu", precision: str | None = None
) -> tuple[Transformer, Vocabulary]:
    """`precision` replaces the one that the model was trained with."""
    folder = find_model(path)
    content = storage.read_json(folder / CONFIG_FILE, "model", dict[str, Any])
    config = stored_config(content["config"], folder / CONFIG_FILE)
    vocabulary = Vocabulary.load(folder, content["vocabulary_sha256"])
    if len(vocabulary) != config.vocab_size:
        raise DamagedFile(folder / CONFIG_FILE, f"vocab_size is not that of {VOCABULARY_FILE}")
    if not (folder / WEIGHTS_FILE).is_file():
        raise DamagedFile(folder, f"{WEIGHTS_FILE} is missing")
    arrays, _ = storage.ArrayFile(folder / WEIGHTS_FILE).read("model")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise DamagedFile(folder / WEIGHTS_FILE, "some weights are not finite")
    config = dataclasses.replace(config, precision=precision or config.precision)
    opened = open_device(device, config.precision)  # its errors are not the folder's fault
    try:
        model = Transformer(config, arrays, device=opened)
    except UserError as error:
        raise UserError(f"cannot load {folder} with its {CONFIG_FILE}: {error}") from None
    model.trained_on = stored_trained_on(folder)
    return model, vocabulary


def stored_trained_on(folder: Path) -> TrainedOn:
    """A model of the first format has none of these facts."""
    facts = TrainedOn(**storage.read_json(folder / CONFIG_FILE, "model", dict).get("trained_on", {}))
    return facts._replace(languages=facts.languages and (facts.languages[0], facts.languages[1]))


def stored_config(settings: dict[str, Any], path: Path) -> Config:
    """The settings that one of our files holds."""
    try:
        config = Config(**checked_settings(settings))
    except UserError as error:
        raise DamagedFile(path, str(error)) from None
    if missing := [key for key in ARCHITECTURE if key not in settings]:
        raise DamagedFile(path, f"{missing[0]!r} is missing")
    return config
