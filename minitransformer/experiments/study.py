"""What an ablation was asked to do, and what it has found so far: the file ablation.json."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from minitransformer.experiments.rows import BASELINES, Row
from minitransformer.model import Config
from minitransformer.stored.models import ModelClass, model_class, read_with_config
from minitransformer.system import storage
from minitransformer.system.errors import DamagedFile
from minitransformer.system.outputs import PathLike

STUDY_FILE = "ablation.json"


@dataclass(frozen=True)
class Result:
    """One run, scored on the validation split."""

    row: str
    seed: int
    perplexity: float | None
    bleu: float | None  # a translator's, as are `signature`, `chrf` and `p_value`
    parameters: int
    signature: str | None = None  # sacreBLEU's
    chrf: float | None = None  # format 1 has none
    p_value: dict[str, float] | None = None  # of a paired test against the baseline's first run
    scores: dict[str, float] = field(default_factory=dict)  # those of any other task

    @property
    def measures(self) -> dict[str, float]:
        named = {"perplexity": self.perplexity, "bleu": self.bleu, "chrf": self.chrf} | self.scores
        return {name: value for name, value in named.items() if value is not None}


@dataclass
class Study:
    preset: str
    baseline: Config  # its `steps` are every row's, and its `seed` is the first
    train_sha256: str
    valid_sha256: str
    results: list[Result] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # the reason, by the name of the run
    overlap: str | None = None  # what to say of validation sentences that also occur in training
    model_class: str | None = None
    optimiser: str = "Adam"
    task: str | None = None  # format 2 has none, and its data decides
    task_settings: dict[str, Any] = field(default_factory=dict)

    @property
    def measures(self) -> list[str]:
        return list(dict.fromkeys(name for result in self.results for name in result.measures))

    def results_of(self, row: Row) -> list[Result]:
        return [result for result in self.results if result.row == row.name]

    def save(self, folder: Path) -> None:
        storage.write_json(folder / STUDY_FILE, "ablation", dataclasses.asdict(self))

    @classmethod
    def load(cls, folder: PathLike, model: ModelClass = None) -> "Study":
        study = read_with_config(Path(folder) / STUDY_FILE, "ablation", cls, "baseline", model_class(model))
        if study.preset not in BASELINES:
            raise DamagedFile(Path(folder) / STUDY_FILE, "'preset' is wrong")
        return study


def run_name(row: Row, seed: int) -> str:
    return f"{row.name}-seed-{seed}"
