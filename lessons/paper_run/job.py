"""The paper's run (Table 2): what is asked for, how far it has come, and what it needs. Lesson 14 runs it."""

import dataclasses
import logging
import os
import time
from pathlib import Path
from typing import Any

from minitransformer.data import wmt14, wmt14_files
from minitransformer.data.corpus import INDEX_FILE
from minitransformer.data.download import cache_folder, fetch_all
from minitransformer.model import Config, Transformer
from minitransformer.runs.recipe import Recipe
from minitransformer.system.errors import UserError
from minitransformer.system.machine import memory_bytes
from minitransformer.training.checkpoints import checkpoint_step, list_checkpoints
from minitransformer.training.memory import values_per_token
from minitransformer.training.parallel import find_group
from paper_run.pace import estimated_seconds

log = logging.getLogger(__name__)

PAPERS_PAIRS = {"en-de": 4_500_000, "en-fr": 36_000_000}
PAPERS_TIME = {"base": "12 hours", "big": "3.5 days"}
SMALL = {
    "layers": 1, "d_model": 32, "d_ff": 64, "heads": 2, "batch_tokens": 1024,
    "warmup": 100, "lr_scale": 1.0, "steps": 600, "valid_every": 200, "save_every": 50,
}  # fmt: skip


@dataclasses.dataclass
class Job:
    out: Path
    pair: str
    size: str  # base or big
    recipe: dict[str, Any]  # the paper's settings
    changes: dict[str, Any]  # the user's
    rehearse: bool
    prepare: bool  # and then stop
    files: Path | None  # WMT14's, in place of a download
    gpus: int  # on this machine
    rank_timeout: float
    plain_ops: bool

    def __post_init__(self) -> None:
        self.language = self.pair[-2:]
        root = self.out / "rehearsal" if self.rehearse else self.out
        self.data, self.folder = root / self.pair / "data", root / self.pair / self.size
        self.run = self.folder / "run"
        self.settings = self.recipe | (SMALL if self.rehearse else {}) | self.changes
        self.hardware: dict[str, Any] = {"gpus": self.gpus, "rank_timeout": self.rank_timeout}
        self.beam = 1 if self.rehearse and not self.gpus else 4  # beam 4 is too slow for a laptop
        # Both have the paper's vocabulary, whatever the data's turns out to be.
        vocabulary = {"vocab_size": wmt14.VOCAB_SIZES[self.language]}
        self.papers_config = Config.preset(self.size, **vocabulary | self.recipe)
        self.config = Config.preset(self.size, **vocabulary | self.settings)

    def as_trial(self) -> "Job":
        kept = {key: value for key, value in self.changes.items() if key == "precision"}
        changes = kept | {"steps": 20, "batch_tokens": 256, "warmup": 5, "lr_scale": 0.2, "save_every": 10}
        return dataclasses.replace(self, out=self.folder / "trial", rehearse=True, changes=changes)

    def has_data(self) -> bool:
        return (self.data / INDEX_FILE).exists()

    def wait_for_data(self) -> None:
        """Wait for rank 0 to prepare the data, and then for a network disk to show it."""
        find_group().all_gather(None, patient=True)
        deadline = time.monotonic() + 90
        while not self.has_data():
            if time.monotonic() > deadline:
                raise UserError(f"this machine cannot see {self.data}: put --out on a disk that all share")
            time.sleep(1)

    def step(self) -> int:
        """The step of the newest checkpoint."""
        return max(map(checkpoint_step, list_checkpoints(self.run)), default=0)

    def is_trained(self) -> bool:
        """Rank 0 answers for all, since the others' view of a network disk can lag."""
        group = find_group()
        done = group.rank == 0 and self.step() >= self.config.steps and (self.run / "model").exists()
        if done:
            stored = Recipe.load(self.run).config
            for key, wanted in Config.checked(self.settings).items():
                if key not in ("steps", "piece_tokens") and wanted != (used := getattr(stored, key)):
                    raise UserError(
                        f"{self.run} was trained with {key}={used}, not {wanted}: choose another --out"
                    )
        return group.all_gather(done)[0]

    def disk(self) -> dict[Path, int]:
        """The bytes that are still to be written into each folder: an estimate from above."""
        # A checkpoint is three times the weights, and the next is written before the oldest goes.
        run = 4 * Transformer.count_parameters(self.config) * (3 * (self.config.keep_checkpoints + 1) + 3)
        needs = {self.run: max(0, run - sum(path.stat().st_size for path in self.run.rglob("*.safetensors")))}
        if not self.has_data() and not self.rehearse:
            needs |= wmt14.disk_needed(self.language, self.data, download=self.files is None)
        return needs


def rehearsal_files(job: Job) -> Path | None:
    """The user's files, or else the test sets and the smallest training corpus. None if offline."""
    if job.files:
        return job.files
    if (named := os.environ.get("MINITRANSFORMER_DATA")) and Path(named, "wmt14").is_dir():
        return Path(named, "wmt14")
    names, folder = ("News Commentary v9", "newstest2013", "newstest2014"), cache_folder("wmt14-rehearsal")
    try:
        fetch_all([wmt14_files.ARCHIVES[name] for name in names], folder)
    except UserError as reason:
        log.warning(reason)
        return None
    return folder


def describe_needs(job: Job) -> str:
    """Estimates of disk, memory and time."""
    if job.rehearse:
        return (
            "A rehearsal takes a few minutes and up to 200 MB of disk, or more if --from is a whole corpus.\n"
            "The real run would need the following.\n"
        ) + describe_needs(dataclasses.replace(job, rehearse=False, changes={}))
    config, cards = job.config, max(find_group().size, job.gpus) if job.gpus else 1
    parameters, tokens = Transformer.count_parameters(config), config.steps * config.batch_tokens
    # CUDA's own libraries; two checkpoints on their way to the disk; and the sort that plans an epoch.
    host = (job.gpus or 1) * (2e9 + 45 * PAPERS_PAIRS[job.pair]) + 24 * parameters
    card = 22 * parameters + 2 * values_per_token(config) * config.batch_tokens / cards + 1e9
    lines = [
        f"Estimates for {job.size} on {job.pair}, of {parameters:,} parameters, with --gpus {cards}:",
        *(f"  disk    {size / 1e9:5.1f} GB more in {path}" for path, size in reversed(job.disk().items())),
        f"  memory  {host / 1e9:5.1f} GB. This machine has {memory_bytes() / 1e9:.0f}",
        f"          {card / 1e9:5.1f} GB on each GPU. With less, an update takes more micro-batches",
    ]
    lines.append("  hours   on 1, 2, 4 and 8 cards:")
    for name, rate in {"H100": 250e12, "A100": 100e12, "T4": 15e12}.items():
        hours = (config.steps * estimated_seconds(config, count, rate) / 3600 for count in (1, 2, 4, 8))
        lines.append(
            f"        {''.join(f'{x:7.1f}' for x in hours)}  {name}s, if each does {rate / 1e12:.0f} TFLOP/s"
        )
    papers = f"The paper took {PAPERS_TIME[job.size]} on 8 P100s"
    return "\n".join([*lines, f"          for {tokens / 1e9:.1f} billion tokens. {papers}"])
