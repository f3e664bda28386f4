"""What a run is asked to do: its settings, data and limits. Also what may change when it resumes."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from minitransformer.data import Corpus
from minitransformer.model import Config
from minitransformer.model.config import ARCHITECTURE
from minitransformer.model.files import stored_config
from minitransformer.system import storage
from minitransformer.system.errors import UserError

RECIPE_FILE = "run.json"

# With another seed or batch size, a checkpoint's place in the data would mean nothing.
_FIXED = (*ARCHITECTURE, "seed", "batch_tokens")


@dataclass(frozen=True)
class Recipe:
    config: Config
    preset: str | None
    train_sha256: str
    init_from: str | None
    steps: int | None  # the limits that were last given
    minutes: float | None
    timed_horizon: int | None = None  # where `minutes` should end. Fixed once, so that resuming is exact

    @property
    def last_step(self) -> int | None:
        return self.config.steps if self.steps is None and self.minutes is None else self.steps

    @property
    def horizon(self) -> int | None:
        """Where a cool-down ends. A lower --steps does not move it, since that only pauses a run."""
        planned = None if self.last_step is None else max(self.last_step, self.config.steps)
        return min(filter(None, (self.timed_horizon, planned)), default=None)

    def with_limits(self, steps: int | None, minutes: float | None) -> "Recipe":
        """A run that is given longer needs a new horizon."""
        changed = dataclasses.replace(self, steps=steps, minutes=minutes)
        if minutes is not None:
            longer = minutes > (self.minutes or 0)
        else:
            longer = (changed.last_step or 0) > (self.timed_horizon or 0)
        return dataclasses.replace(changed, timed_horizon=None) if longer else changed

    def save(self, run: Path) -> None:
        storage.write_json(run / RECIPE_FILE, "run", dataclasses.asdict(self))

    @classmethod
    def load(cls, run: Path) -> "Recipe":
        keys: dict[str, Any] = {
            "config": dict,
            "preset": str | None,
            "train_sha256": str,
            "init_from": str | None,
            "steps": int | None,
            "minutes": int | float | None,
            "timed_horizon": int | None,
        }
        content = storage.read_json(run / RECIPE_FILE, "run", dict[str, Any])
        content["config"] = stored_config(content["config"], run / RECIPE_FILE)
        return cls(**{key: content.get(key) for key in keys})  # type: ignore[arg-type]


def new_config(
    corpus: Corpus, preset: str | None, settings: Mapping[str, Any], base: Config | None
) -> Config:
    """The preset with the user's settings over it. A model to start from (`base`) decides the shape."""
    settings = {**settings, "vocab_size": len(corpus.vocabulary)}
    if base is None:
        assert preset is not None
        return Config.preset(preset, **settings)
    shape = {key: getattr(base, key) for key in ARCHITECTURE}
    config = Config.preset(preset, **shape | settings) if preset else dataclasses.replace(base, **settings)
    for key, (wanted, found) in config.differences(base).items():
        if key in ARCHITECTURE:
            raise UserError(f"the model of --init-from has {key}={found}, not {wanted}: leave {key} as it is")
    return config


def resumed_config(stored: Recipe, corpus: Corpus, preset: str | None, settings: Mapping[str, Any]) -> Config:
    """The stored settings with the user's over them. A change that cannot be applied is refused by name."""
    cure = "keep it, or start a new run from this one's weights with --init-from"
    if corpus.fingerprint != stored.train_sha256:
        raise UserError(f"{corpus.folder} is not the data that this run was trained on: {cure}")
    if preset is not None and preset != stored.preset:
        raise UserError(f"the preset cannot change from {stored.preset} to {preset} on resuming: {cure}")
    for key in _FIXED:
        if key in settings and settings[key] != (kept := getattr(stored.config, key)):
            raise UserError(f"{key} cannot change from {kept} to {settings[key]} on resuming: {cure}")
    return dataclasses.replace(stored.config, **settings)
