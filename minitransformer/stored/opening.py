"""Open a model of any kind: one that we stored, whatever built-in class it has, or a published one."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from minitransformer.data import Vocabulary
from minitransformer.data.languages import languages_of_pair
from minitransformer.decoding.generation import LanguageModel
from minitransformer.decoding.translator import T5_PAIRS, Translator, set_languages
from minitransformer.model import Config, DecoderOnly, Init, Model, Transformer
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


def load(
    path: PathLike,
    device: str = "cpu",
    precision: str = "auto",
    model: ModelClass = None,
    pair: str | None = None,
) -> Any:
    """Open a model's folder, a run's best model, or a published one, as a Translator or a LanguageModel.

    `pair` is for T5, by default en-de.
    """
    opened, vocabulary = open_model(path, device, precision, model)
    is_language_model, is_published = isinstance(opened, DecoderOnly), hub.is_published(path)
    if pair is not None and (is_language_model or not (is_published or opened.trained_on.languages)):
        raise UserError(f"{path} has no choice of languages: leave out --pair")
    if isinstance(opened, DecoderOnly):
        return LanguageModel(opened, vocabulary)
    translator = Translator(opened, vocabulary)
    translator.takes_any_pair = is_published
    if pair is not None:
        translator.use_languages(languages_of_pair(pair), "--pair")
    elif is_published:
        set_languages(opened, vocabulary, T5_PAIRS[0])
    return translator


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
        about = describe_model(path, kind)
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
            return {kind.__name__: kind for kind in (DecoderOnly, *published.FAMILIES.values())}[
                json.loads(patiently(Path(path, file).read_bytes))["model_class"]
            ]
    return Transformer
