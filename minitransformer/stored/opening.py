"""Open a model of any kind: one that we stored, whatever built-in class it has, or a published one."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from minitransformer.data import Vocabulary
from minitransformer.model import Config, Init, Model, Transformer
from minitransformer.model.devices import open_device
from minitransformer.pretrained import hub, published
from minitransformer.stored.models import (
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
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike
from minitransformer.system.sharing import patiently


def open_model(
    path: PathLike, device: str = "cpu", precision: str | None = None, model: ModelClass = None
) -> tuple[Model, Vocabulary]:
    if not hub.is_published(path):
        return load_model(path, device, precision, class_of(path, model))
    family = published.family_of(path)
    if model_class(model or family) is not family:
        raise UserError(f"{path} is a {family.__name__}: leave out --model, or train yours with --init-from")
    config = replace(open_config(path, family), precision=precision or "auto")  # type: ignore[arg-type]
    opened, vocabulary = open_device(device, config.precision), published.read_vocabulary(path)
    weights = published.read_weights(path, config)
    return family(config, weights, device=opened, init=Init(0, shapes_only=True)), vocabulary


def open_config(path: PathLike, kind: type[Model]) -> Config:
    if not hub.is_published(path):
        about = describe_model(path)
        return stored_config(about.config, about.model_class, kind, find_model(path) / CONFIG_FILE)
    return published.read_config(path, kind)


def open_vocabulary(path: PathLike) -> Vocabulary:
    return published.read_vocabulary(path) if hub.is_published(path) else load_vocabulary(path)


def class_of(path: PathLike, given: ModelClass = None) -> type[Model]:
    """The one given. Otherwise the built-in one that a model or a run names, or else the paper's."""
    if given is not None:
        return model_class(given)
    if hub.is_published(path):
        return published.family_of(path)
    for file in (RECIPE_FILE, CONFIG_FILE, f"{MODEL_IN_RUN}/{CONFIG_FILE}"):
        with suppress(OSError, ValueError, KeyError, TypeError):  # any fault is named when it is opened
            return {kind.__name__: kind for kind in published.FAMILIES.values()}[
                json.loads(patiently(Path(path, file).read_bytes))["model_class"]
            ]
    return Transformer


def set_languages(model: Model, vocabulary: Vocabulary, languages: tuple[str, str] | None) -> None:
    prefix = vocabulary.encode(model.instruction(languages)) if languages else []
    model.trained_on = replace(model.trained_on, languages=languages, prefix=tuple(prefix))
