"""What an ablation was asked to do, and what it has found so far: the file ablation.json."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from minitransformer.experiments.rows import BASELINES, Row
from minitransformer.model import Config
from minitransformer.model.files import stored_config
from minitransformer.system import storage
from minitransformer.system.errors import DamagedFile
from minitransformer.system.outputs import PathLike

STUDY_FILE = "ablation.json"


@dataclass(frozen=True)
class Result:
    """One run, scored on the validation split."""

    row: str
    seed: int
    perplexity: float
    bleu: float
    parameters: int
    signature: str  # sacreBLEU's


@dataclass
class Study:
    preset: str
    baseline: Config  # its `steps` are every row's, and its `seed` is the first
    train_sha256: str
    valid_sha256: str
    results: list[Result] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # the reason, by the name of the run
    overlap: str | None = None  # what to say of validation sentences that also occur in training

    def results_of(self, row: Row) -> list[Result]:
        return [result for result in self.results if result.row == row.name]

    def save(self, folder: Path) -> None:
        storage.write_json(folder / STUDY_FILE, "ablation", dataclasses.asdict(self))

    @classmethod
    def load(cls, folder: PathLike) -> "Study":
        path = Path(folder) / STUDY_FILE
        keys = {
            "preset": str, "baseline": dict, "train_sha256": str, "valid_sha256": str,
            "results": list, "failures": dict,
        }  # fmt: skip
        content = storage.read_json(path, "ablation", dict[str, Any])
        if content["preset"] not in BASELINES:
            raise DamagedFile(path, "'preset' is wrong")
        content["baseline"] = stored_config(content["baseline"], path)
        content["results"] = [_stored_result(entry, path) for entry in content["results"]]
        return cls(**{key: content[key] for key in keys}, overlap=content.get("overlap"))


def _stored_result(entry: Any, path: Path) -> Result:
    types: dict[str, Any] = {
        field.name: int | float if field.type is float else field.type for field in dataclasses.fields(Result)
    }
    if not isinstance(entry, dict) or not all(isinstance(entry.get(key), types[key]) for key in types):
        raise DamagedFile(path, "one of its results cannot be read")
    return Result(**{key: entry[key] for key in types})


def run_name(row: Row, seed: int) -> str:
    return f"{row.name}-seed-{seed}"
