"""What a run is asked to do: its settings, data and limits."""

import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from minitransformer.data import Corpus
from minitransformer.model import Config, Model, Transformer
from minitransformer.runs.planning import planned
from minitransformer.stored.models import RECIPE_FILE, read_with_config
from minitransformer.system import storage
from minitransformer.training.progress import Progress
from minitransformer.training.task import Task


@dataclass(frozen=True)
class Recipe:
    config: Config
    preset: str | None
    train_sha256: str
    init_from: str | None
    steps: int | None  # the limits that were last given
    minutes: float | None
    timed_horizon: int | None = None  # where `minutes` should end. Fixed once, so that resuming is exact
    model_class: str | None = None
    unset: dict[str, float] = field(default_factory=dict)  # see planning.py
    timed_steps: int | None = None  # an earlier guess at timed_horizon, for the warm-up and the validations
    task: str | None = None  # its class's name. Format 2 has none, and its data decides
    task_settings: dict[str, Any] = field(default_factory=dict)
    stop_after: int | None = None  # of this command alone, so it is not stored

    @property
    def last_step(self) -> int | None:
        return self.config.steps if self.steps is None and self.minutes is None else self.steps

    @property
    def next_stop(self) -> int | None:
        return _earliest(self.last_step, self.stop_after)

    @property
    def horizon(self) -> int | None:
        """Where the plan ends, and with it the cool-down."""
        by_steps = None if self.last_step is None else max(self.last_step, self.config.steps)
        return _earliest(self.timed_horizon, by_steps)

    def has_ended(self, progress: Progress) -> bool:
        out_of_steps = self.last_step is not None and progress.step >= self.last_step
        out_of_time = self.minutes is not None and progress.seconds >= 60 * self.minutes
        return out_of_steps or out_of_time or self.has_stalled(progress)

    def has_stalled(self, progress: Progress) -> bool:
        return 0 < self.config.patience <= progress.stale_validations

    def has_arrived(self, progress: Progress) -> bool:
        """Is there nothing left for this command to do?"""
        is_paused = self.stop_after is not None and progress.step >= self.stop_after
        return (is_paused or self.has_ended(progress)) and not progress.validation_due

    def planned(self, corpus: Corpus, task: type[Task]) -> "Recipe":
        steps = _earliest(self.steps, self.timed_steps)
        return replace(self, config=planned(self.config, self.unset, corpus, task, steps, self.minutes))

    def with_plan(
        self, steps: int | None, minutes: float | None, corpus: Corpus, task: type[Task]
    ) -> "Recipe":
        limited = replace(self, steps=steps, minutes=minutes, timed_horizon=None, timed_steps=None)
        return limited.with_settings({"steps": steps} if steps else {}).planned(corpus, task)

    def with_settings(self, settings: dict[str, Any]) -> "Recipe":
        unset = {key: value for key, value in self.unset.items() if key not in settings}
        return replace(self, config=replace(self.config, **settings), unset=unset)

    def with_limits(
        self, steps: int | None, minutes: float | None, pace: float, corpus: Corpus, task: type[Task]
    ) -> "Recipe":
        """On resuming, only a limit past the horizon makes a new plan. `pace` is in steps a second."""

        def end(steps: int | None, minutes: float | None) -> float:
            return min(steps or math.inf, math.ceil(60 * minutes * pace) if minutes else math.inf)

        if (steps, minutes) == (self.steps, self.minutes):
            return self
        horizon = end(self.horizon, None if self.timed_horizon else self.minutes)
        has_less_time = (minutes or math.inf) < (self.minutes or 0)
        if not pace or (end(steps, minutes) > horizon and not has_less_time):
            return self.with_plan(steps, minutes, corpus, task)
        fixed = int(horizon) if minutes else None
        kept = self.with_settings({"steps": int(horizon)})
        return replace(kept, steps=steps, minutes=minutes, timed_horizon=fixed, timed_steps=fixed)

    def save(self, run: Path) -> None:
        stored = {key: value for key, value in asdict(self).items() if key != "stop_after"}
        storage.write_json(run / RECIPE_FILE, "run", stored)

    @classmethod
    def load(cls, run: Path, kind: type[Model] = Transformer) -> "Recipe":
        return read_with_config(run / RECIPE_FILE, "run", cls, "config", kind)


def _earliest(*steps: int | None) -> int | None:
    return min(filter(None, steps), default=None)
