"""Open a model of any kind: one that we stored, whatever built-in class it has, or a published one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from minitransformer.data import Vocabulary
from minitransformer.model import Config, Init, Model, Transformer
from minitransformer.model.devices import open_device
from minitransformer.model.files import (
    CONFIG_FILE,
    MODEL_IN_RUN,
    RECIPE_FILE,
    ModelClass,
    describe_model,
    find_model,
    load_model,
    load_vocabulary,
    model_class,
    stored_config,
)
from minitransformer.pretrained import hub
from minitransformer.pretrained.gpt2 import GPT2
from minitransformer.pretrained.t5 import T5
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike
from minitransformer.system.sharing import patiently

FAMILIES: dict[str, type[T5 | GPT2]] = {"t5": T5, "gpt2": GPT2}  # by the published `model_type`

# What `train --init-from` starts with. Each family has its own lr_scale.
FINE_TUNING = {
    "label_smoothing": 0.0, "batch_tokens": 512, "clip_norm": 1.0, "schedule": "flat", "warmup": 20,
    "cooldown": 0.5, "steps": 500, "valid_every": 250, "save_every": 250, "keep_checkpoints": 2,
}  # fmt: skip


def open_model(
    path: PathLike, device: str = "cpu", precision: str | None = None, model: ModelClass = None
) -> tuple[Model, Vocabulary]:
    if not hub.is_published(path):
        return load_model(path, device, precision, class_of(path, model))
    family = _family(path)
    if model_class(model or family) is not family:
        raise UserError(f"{path} is a {family.__name__}: leave out --model, or train yours with --init-from")
    config = replace(open_config(path, family), precision=precision or "auto")  # type: ignore[arg-type]
    opened, vocabulary = open_device(device, config.precision), hub.read_vocabulary(path, config.vocab_size)
    with _whole(path):
        weights = family.weights_from(hub.read_weights(path), config, vocabulary.order)  # type: ignore[arg-type]
    return family(config, weights, device=opened, init=Init(0, shapes_only=True)), vocabulary


def open_config(path: PathLike, kind: type[Model]) -> Config:
    if not hub.is_published(path):
        about = describe_model(path)
        return stored_config(about.config, about.model_class, kind, find_model(path) / CONFIG_FILE)
    theirs = hub.read_config(path)
    with _whole(path):
        settings = _family(path).settings_from(theirs) | {"vocab_size": theirs["vocab_size"]}
    return kind.Config.of(FINE_TUNING | settings)


@contextmanager
def _whole(path: PathLike) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"{path} is not a whole {_family(path).__name__}: it lacks {error}") from None


def open_vocabulary(path: PathLike) -> Vocabulary:
    if not hub.is_published(path):
        return load_vocabulary(path)
    _family(path)
    return hub.read_vocabulary(path, hub.read_config(path).get("vocab_size", 0))


def class_of(path: PathLike, given: ModelClass = None) -> type[Model]:
    """The one given. Otherwise the built-in one that a model or a run names, or else the paper's."""
    if given is not None:
        return model_class(given)
    if hub.is_published(path):
        return _family(path)
    for file in (RECIPE_FILE, CONFIG_FILE, f"{MODEL_IN_RUN}/{CONFIG_FILE}"):
        with suppress(OSError, ValueError, KeyError, TypeError):  # any fault is named when it is opened
            return {kind.__name__: kind for kind in FAMILIES.values()}[
                json.loads(patiently(Path(path, file).read_bytes))["model_class"]
            ]
    return Transformer


def set_languages(model: Model, vocabulary: Vocabulary, languages: tuple[str, str] | None) -> None:
    prefix = vocabulary.encode(model.instruction(languages)) if languages else []
    model.trained_on = replace(model.trained_on, languages=languages, prefix=tuple(prefix))


def _family(path: PathLike) -> type[T5 | GPT2]:
    if (name := str(hub.read_config(path).get("model_type"))) not in FAMILIES:
        raise UserError(f"{path} has the architecture {name}: give a model of {' or '.join(FAMILIES)}")
    return FAMILIES[name]
