"""What `train` was asked for, and the recipe that follows from that and from the run's folder."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from minitransformer.data import Corpus
from minitransformer.model import Transformer
from minitransformer.model.files import load_model
from minitransformer.system.errors import UserError
from minitransformer.training import run_folder
from minitransformer.training.recipe import RECIPE_FILE, Recipe, new_config, resumed_config


@dataclass(frozen=True)
class Request:
    """It can go to another process."""

    corpus: Corpus
    folder: Path
    settings: dict[str, Any]
    preset: str | None
    steps: int | None
    minutes: float | None
    resume: bool
    origin: str | None  # the model of --init-from
    threads: int | None
    device: str
    shown: bool
    rank_timeout: float
    code: dict[str, object]  # of the ops, in the process that asked

    def plan(self) -> tuple[Recipe, Recipe | None]:
        """The recipe to follow, and the stored one if the run resumes."""
        folder, corpus = self.folder, self.corpus
        if self.resume and (folder / RECIPE_FILE).exists():
            stored = Recipe.load(folder)
            run_folder.require_resumable(folder)
            return self._resumed_recipe(stored, corpus), stored
        if run_folder.is_taken(folder):
            cure = "add --resume to go on with it, or " if (folder / RECIPE_FILE).exists() else ""
            raise UserError(f"{folder} already holds a run, a model or a corpus: {cure}choose another --out")
        return self._new_recipe(corpus), None

    def _new_recipe(self, corpus: Corpus) -> Recipe:
        preset = self.preset
        if self.origin is None and preset is None:
            preset = "toy" if corpus.name == "toy" else "tiny"
        base = None if self.origin is None else starting_model(self.origin, corpus).config
        config = new_config(corpus, preset, self.settings, base)
        return Recipe(config, preset, corpus.fingerprint, self.origin, self.steps, self.minutes)

    def _resumed_recipe(self, stored: Recipe, corpus: Corpus) -> Recipe:
        if self.origin not in (None, stored.init_from):
            raise UserError("--init-from starts a new run: leave it out to resume, or choose another --out")
        config = resumed_config(stored, corpus, self.preset, self.settings)
        if self.steps is None and self.minutes is None and config.steps == stored.config.steps:
            return dataclasses.replace(stored, config=config)
        return dataclasses.replace(stored, config=config).with_limits(self.steps, self.minutes)


def starting_model(origin: str, corpus: Corpus) -> Transformer:
    model, vocabulary = load_model(origin)
    if vocabulary.sha256 != corpus.vocabulary.sha256:
        raise UserError(
            f"{origin} and {corpus.folder} have different vocabularies: "
            f"prepare the data again with --vocab-from {origin}"
        )
    return model
