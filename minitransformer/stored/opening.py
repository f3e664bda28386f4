"""Open a model of any kind: one that we stored, whatever built-in class it has, or a published one."""

from dataclasses import replace
from typing import Any

from autograd import Array
from minitransformer.data import Vocabulary
from minitransformer.data.languages import languages_of_pair
from minitransformer.decoding.classifying import Encoder
from minitransformer.decoding.generation import LanguageModel
from minitransformer.decoding.translator import T5_PAIRS, Translator, set_languages
from minitransformer.model import Config, DecoderOnly, EncoderOnly, Init, Model, Transformer
from minitransformer.model.devices import open_device
from minitransformer.pretrained import hub, published
from minitransformer.stored.models import (
    BUILT_IN,
    CONFIG_FILE,
    MODEL_IN_RUN,
    RECIPE_FILE,
    ModelClass,
    describe_model,
    find_model,
    load_model,
    load_vocabulary,
    locate,
    model_class,
    read_weights,
    stored_config,
)
from minitransformer.system import storage
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike


def load(
    path: PathLike,
    device: str = "cpu",
    precision: str = "auto",
    model: ModelClass = None,
    pair: str | None = None,
) -> Any:
    """Open a model's folder, a run's best, or a published one, as a Translator, LanguageModel or Encoder.

    `pair` is for T5, by default en-de.
    """
    opened, vocabulary = open_model(path, device, precision, model)
    has_one_stack, is_published = isinstance(opened, DecoderOnly | EncoderOnly), hub.is_published(path)
    if pair is not None and (has_one_stack or not (is_published or opened.trained_on.languages)):
        raise UserError(f"{path} has no choice of languages: leave out --pair")
    if isinstance(opened, DecoderOnly):
        return LanguageModel(opened, vocabulary)
    if isinstance(opened, EncoderOnly):
        return Encoder(opened, vocabulary)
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
        model = model or BUILT_IN.get(str(describe_model(path).model_class))
        return load_model(path, device, precision, model)
    family = published.family_of(path)
    if model_class(model or family) is not family:
        raise UserError(f"{path} is a {family.__name__}: leave out --model, or train yours with --init-from")
    vocabulary = published.read_vocabulary(path)
    config: Any = published.read_config(path, family, vocabulary)
    config = replace(config, precision=precision or "auto")
    opened = open_device(device, config.precision, family.suits_fp16)
    weights = published.read_weights(path, config)
    published.warn_of_search_settings(path)
    return family(config, weights, device=opened, init=Init(0, shapes_only=True)), vocabulary


def open_config(path: PathLike, kind: type[Model]) -> Config:
    if not hub.is_published(path):
        about = describe_model(path, kind)
        return stored_config(about.config, about.model_class, kind, find_model(path) / CONFIG_FILE)
    return published.read_config(path, kind, published.read_vocabulary(path))


def open_weights(path: PathLike, kind: type[Model]) -> dict[str, Array]:
    """With any adapters apart. A published model's stay on the disk until they are used."""
    if hub.is_published(path):
        return published.read_weights(path, open_config(path, kind))
    arrays = load_model(path, model=kind)[0].weights.on_host()  # which tells if the code has changed
    return read_weights(find_model(path), kind)[0] if open_config(path, kind).lora_rank else arrays


def open_settings(path: PathLike) -> dict[str, Any]:
    """Those of a model of any class."""
    return (
        open_config(path, class_of(path)).to_dict() if hub.is_published(path) else describe_model(path).config
    )


def open_vocabulary(path: PathLike) -> Vocabulary:
    return published.read_vocabulary(path) if hub.is_published(path) else load_vocabulary(path)


def class_of(path: PathLike, given: ModelClass = None) -> type[Model]:
    """The one given. Otherwise the built-in one that a model or a run names, or else the paper's."""
    if given is not None:
        return model_class(given)
    if hub.is_published(path):
        return published.family_of(path)
    folder, name = locate(path), None
    if (folder / RECIPE_FILE).is_file():  # a run has it before it has a model
        name = storage.read_json(folder / RECIPE_FILE, "run", dict[str, Any]).get("model_class")
    elif (folder / CONFIG_FILE).is_file() or (folder / MODEL_IN_RUN).is_dir():
        name = describe_model(folder).model_class
    return BUILT_IN.get(str(name), Transformer)
