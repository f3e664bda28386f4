"""What `train` was asked for, and the recipe that follows from that and from the run's folder."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from minitransformer.data import Corpus
from minitransformer.model import Config, Model, Transformer
from minitransformer.model.checks import rotates
from minitransformer.model.config import ARCHITECTURE, TINY_ADAM
from minitransformer.model.transformer import TransformerBase
from minitransformer.pretrained.hub import is_published
from minitransformer.runs import run_folder
from minitransformer.runs.planning import open_settings
from minitransformer.runs.recipe import Recipe
from minitransformer.runs.transfer import Origin
from minitransformer.stored.models import BEST_IN_RUN, RECIPE_FILE, class_name, describe_model
from minitransformer.stored.opening import class_of, open_config, open_vocabulary, open_weights
from minitransformer.system.errors import UserError
from minitransformer.system.user_code import named_class
from minitransformer.tasks import task_for
from minitransformer.training.adam import Adam
from minitransformer.training.muon import Muon
from minitransformer.training.task import Task, make_task, settings_of

ADAPTER_TUNING = {"optimiser": "adam", "weight_decay": 0.0, "schedule": "flat", "warmup": 10}
OPTIMISER_SETTINGS = "optimiser", "beta1", "beta2", "weight_decay", "adam_scale"
# With another seed or batch size, a checkpoint's place in the data would mean nothing.
_FIXED = (
    *ARCHITECTURE,
    "seed",
    "batch_tokens",
    "length_groups",
    "context_length",
    "lora_rank",
    *OPTIMISER_SETTINGS,
)


@dataclass(frozen=True)
class Request:
    """The checked arguments of `train`. It can be pickled, to go to the other ranks."""

    corpus: Corpus
    folder: Path
    model: type[Model]
    optimiser: Callable[..., Any] | None  # the user's own, in place of the one in the settings
    task: type[Task]
    task_settings: dict[str, Any]  # those that were given
    settings: dict[str, Any]
    preset: str | None
    steps: int | None
    minutes: float | None
    stop_after: int | None
    resume: bool
    origin: str | None  # the model of --init-from
    threads: int | None
    device: str
    shown: bool
    tensorboard: bool
    rank_timeout: float
    code: dict[str, object]  # of the ops, in the process that asked

    def plan(self) -> tuple[Recipe, Recipe | None]:
        """The recipe to follow, and the stored one if the run resumes."""
        folder = self.folder
        if self.resume and (folder / RECIPE_FILE).exists():
            stored = Recipe.load(folder, self.model)
            run_folder.require_resumable(folder)
            return replace(self._resumed_recipe(stored), stop_after=self.stop_after), stored
        if run_folder.is_taken(folder):
            cure = "add --resume to go on with it, or " if (folder / RECIPE_FILE).exists() else ""
            raise UserError(f"{folder} already holds a run, a model or a corpus: {cure}choose another --out")
        return replace(self._new_recipe(), stop_after=self.stop_after), None

    def starting_model(self, origin: str) -> Origin:
        kind = self._class_of(origin)
        return Origin(kind, open_config(origin, kind), open_vocabulary(origin), open_weights(origin, kind))

    def _class_of(self, origin: str) -> type[Model]:
        """The class with which to open `origin`. A built-in model can also initialise a user's class."""
        built_in = class_of(origin)
        is_built_in = is_published(origin) or describe_model(origin).model_class in (None, built_in.__name__)
        return built_in if is_built_in else self.model

    def _new_recipe(self) -> Recipe:
        """The preset with the user's settings over it. A model to start from decides the shape."""
        preset = self.preset or (None if self.origin else default_preset(self.corpus, self.task))
        base = open_config(self.origin, self._class_of(self.origin)).to_dict() if self.origin else {}
        shape = {key: value for key, value in base.items() if key in ARCHITECTURE or is_users_setting(key)}
        for key in ARCHITECTURE:
            if key in shape and self.settings.get(key, shape[key]) != shape[key]:
                raise UserError(
                    f"the model of --init-from has {key}={shape[key]}, not {self.settings[key]}: "
                    f"leave {key} as it is"
                )
        if (
            shape.get("positions") == "learned"
            and self.settings.get("context_length", 0) > shape["max_positions"]
        ):
            raise UserError(
                f"the model of --init-from has {shape['max_positions']} positions: lower context_length"
            )
        settings = self.settings | vocabulary_settings(self.corpus)
        without_muon = self.optimiser or settings.get("optimiser") == "adam"
        if preset in ("tiny", "lm", "classifier") and without_muon and "schedule" not in settings:
            settings = TINY_ADAM | settings  # Muon's rate would wreck another optimiser
        kind = self.model.Config
        shape = positions_for(self.model, preset) | shape
        config = kind.preset(preset, **shape | settings) if preset else kind.of(base | settings)
        suited = self.task.defaults(self.corpus, config) | self._for_adapters(base, config)
        config = replace(config, **{key: value for key, value in suited.items() if key not in settings})
        start = config, preset, self.corpus.fingerprint, self.origin, None, None, None, class_name(self.model)
        recipe = Recipe(
            *start,
            unset=open_settings(config, self.settings),
            task=self.task.__name__,
            task_settings=settings_of(self.task, self.task_settings),
        )
        return recipe.with_plan(self.steps, self.minutes, self.corpus, self.task)

    def _for_adapters(self, base: dict[str, Any], config: Config) -> dict[str, Any]:
        """They need a larger rate than the weights themselves, whatever the family."""
        if config.lora_rank and not self.origin:
            raise UserError("adapters change a trained model: add --init-from, or leave out lora_rank")
        if config.lora_rank and (self.preset or not base.get("lora_rank")):
            return ADAPTER_TUNING | {"lr_scale": self.task.adapter_lr_scale}
        drops_them = base.get("lora_rank") and not (config.lora_rank or self.preset)
        return {"lr_scale": config.lr_scale / 10} if drops_them else {}

    def _resumed_recipe(self, stored: Recipe) -> Recipe:
        """The stored settings with the user's over them. One that cannot change is refused by name."""
        cure = "keep it, or start a new run from this one's weights with --init-from"
        if self.origin not in (None, stored.init_from):
            raise UserError("--init-from starts a new run: leave it out to resume, or choose another --out")
        if self.corpus.fingerprint != stored.train_sha256:
            raise UserError(f"{self.corpus.folder} is not the data that this run was trained on: {cure}")
        if self.preset not in (None, stored.preset):
            raise UserError(
                f"the preset cannot change from {stored.preset} to {self.preset} on resuming: {cure}"
            )
        require_same_task(stored.task, self.task, self.corpus, self.folder)
        before = stored.config.to_dict() | settings_of(self.task, stored.task_settings)
        for key, value in (self.settings | self.task_settings).items():
            if (key in _FIXED or is_users_setting(key)) and value != (kept := before[key]):
                raise UserError(f"{key} cannot change from {kept} to {value} on resuming: {cure}")
        if (self.folder / BEST_IN_RUN).exists() and not make_task(
            self.task, self.corpus, stored.config, stored.task_settings
        ).has_valid():
            raise UserError(
                f"{self.corpus.folder} has no valid split, by which this run chooses its best: {cure}"
            )
        steps, minutes, settings = self.steps, self.minutes, dict(self.settings)
        if steps:
            settings.pop("steps", None)  # the limit overrules the setting
        recipe = stored.with_settings(settings)
        if recipe.config.steps != stored.config.steps:
            return recipe.with_plan(None, minutes, self.corpus, self.task)
        if steps is None and minutes is None:
            if not (self.stop_after and stored.steps and not stored.minutes):
                return recipe
            steps = stored.horizon  # the stored limit was only a pause, and stop_after replaces it
        return recipe.with_limits(steps, minutes, run_folder.pace(self.folder), self.corpus, self.task)


def task_class(task: Any, corpus: Corpus) -> type[Task]:
    kind = named_class(task) or task_for(corpus)
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise UserError(f"{task} is not a task's class: give a subclass of minitransformer.tasks.Task")
    return kind


def require_same_task(stored: str | None, task: type[Task], corpus: Corpus, folder: Path) -> None:
    if (stored := stored or task_for(corpus).__name__) != task.__name__:
        raise UserError(
            f"{folder} was made with the task {stored}, not {task.__name__}: "
            "give the same --task FILE.py:CLASS as then (in Python, task=), or choose another --out"
        )


def default_model(corpus: Corpus, task: type[Task]) -> type[Model]:
    return task.model or task_for(corpus).model or Transformer


def default_preset(corpus: Corpus, task: type[Task]) -> str:
    return task.preset or task_for(corpus).preset or ("toy" if corpus.name == "toy" else "tiny")


def positions_for(kind: type[Model], preset: str | None) -> dict[str, Any]:
    """A preset's rotary positions do not suit a model that has its own, or whose attention ignores them."""
    is_suited = (
        issubclass(kind, TransformerBase)
        and kind.add_positions is TransformerBase.add_positions
        and rotates(kind.self_attention)
    )
    return {"positions": kind.Config.positions} if preset and not is_suited else kind.Config.own_shape()


def vocabulary_settings(corpus: Corpus) -> dict[str, Any]:
    own = {key: value for key, value in corpus.index.items() if key in ("labels", "chat_template")}
    return {"vocab_size": len(corpus.vocabulary), "symbols": corpus.vocabulary.symbols, **own}


def is_users_setting(key: str) -> bool:
    return key not in Config.__dataclass_fields__


def split_settings(
    settings: Mapping[str, Any], kind: type[Model], task: type[Task], corpus: Corpus
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the model and its training, and those of the task, each with its proper type."""
    of_task = {key: value for key, value in settings_of(task, dict(settings)).items() if key in settings}
    known = kind.Config.__dataclass_fields__
    checked = kind.Config.checked({k: v for k, v in settings.items() if k in known or k not in of_task})
    for key, value in vocabulary_settings(corpus).items():
        if checked.pop(key, value) != value:
            flag = " --vocab-size" * (key == "vocab_size")
            raise UserError(f"{key} is {value}, as the data has it: change it with `prepare{flag}`")
    return checked, of_task


def split_optimiser(optimiser: Any, settings: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The user's own optimiser if there is one, and the settings. One of ours is just a setting."""
    for name, ours in {"adam": Adam, "muon": Muon}.items():
        if optimiser is ours or optimiser == name:
            return None, {**settings, "optimiser": name}
    for key in OPTIMISER_SETTINGS if optimiser else ():
        if key in settings and Config.checked({key: settings[key]})[key] != getattr(Config, key):
            raise UserError(f"{key}={settings[key]} does not reach an optimiser of your own: leave it out")
    return named_class(optimiser), dict(settings)


def check_limits(gpus: int, **limits: float | None) -> None:
    for name, limit in limits.items():
        if limit is not None and not 0 < limit < math.inf:
            raise UserError(f"{name} must be above 0, not {limit}")
    if gpus < 0:
        raise UserError(f"gpus must be 0 or more, not {gpus}")
