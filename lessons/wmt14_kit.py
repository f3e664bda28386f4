"""Lesson 14's flags, estimates and report. There is nothing about Transformers here."""

import dataclasses
import json
import os
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import requests

import minitransformer
from minitransformer import Config, UserError
from minitransformer.cli.flags import Parser
from minitransformer.cli.settings import read_settings
from minitransformer.data import Corpus, wmt14, wmt14_files
from minitransformer.data.disk import require_room
from minitransformer.data.download import cache_folder
from minitransformer.data.large_download import fetch_all
from minitransformer.model.config import checked_settings
from minitransformer.model.devices import open_device
from minitransformer.model.weights import count_parameters
from minitransformer.plots import plot_runs, save_figure
from minitransformer.scoring.bleu import Score
from minitransformer.system import writing
from minitransformer.system.console import messages_on_stderr
from minitransformer.system.errors import explain
from minitransformer.system.machine import memory_bytes
from minitransformer.training.checkpoints import checkpoint_step, list_checkpoints
from minitransformer.training.memory import values_per_token
from minitransformer.training.parallel import ProcessGroup, find_group
from minitransformer.training.parallel.group import TIMEOUT
from minitransformer.training.recipe import Recipe

RECIPES = Path(__file__).resolve().parent.parent / "recipes"
TABLE_2 = {("en-de", "base"): 27.3, ("en-de", "big"): 28.4, ("en-fr", "base"): 38.1, ("en-fr", "big"): 41.8}
PAPERS_PAIRS = {"en-de": 4_500_000, "en-fr": 36_000_000}
PAPERS_TIME = {"base": "12 hours", "big": "3.5 days"}
SMALL = {
    "layers": 1, "d_model": 32, "d_ff": 64, "heads": 2, "batch_tokens": 1024,
    "warmup": 100, "lr_scale": 1.0, "steps": 600, "valid_every": 200, "save_every": 50,
}  # fmt: skip
PACKAGES = (
    "numpy", "sentencepiece", "sacrebleu", "sacremoses", "mpi4py",
    "cupy-cuda12x", "cupy-cuda13x", "nvidia-nccl-cu12", "nvidia-nccl-cu13",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Job:
    root: Path
    pair: str
    size: str  # base or big
    gpus: int  # on this machine
    rehearse: bool
    files: Path | None
    changes: dict[str, Any]  # from --set
    plain_ops: bool
    rank_timeout: float

    @property
    def hardware(self) -> dict[str, Any]:
        return {"gpus": self.gpus, "rank_timeout": self.rank_timeout}

    @property
    def language(self) -> str:
        return self.pair[-2:]

    @property
    def data(self) -> Path:
        return self.root / self.pair / "data"

    @property
    def folder(self) -> Path:
        return self.root / self.pair / self.size

    @property
    def run(self) -> Path:
        return self.folder / "run"

    @property
    def beam(self) -> int:
        return 1 if self.rehearse and not self.gpus else 4  # a laptop would spend most of a rehearsal on it

    @property
    def settings(self) -> dict[str, Any]:
        return self._recipe() | (SMALL if self.rehearse else {}) | self.changes

    def _recipe(self) -> dict[str, Any]:
        settings = read_settings(str(RECIPES / f"wmt14-{self.pair}-{self.size}.toml"), [])
        return {key: value for key, value in settings.items() if key != "preset"}

    def papers_config(self) -> Config:
        return Config.preset(self.size, vocab_size=wmt14.VOCAB_SIZES[self.language], **self._recipe())

    def config(self) -> Config:
        """What is asked for. Its vocabulary is the paper's, whatever the data's turns out to be."""
        return Config.preset(self.size, **{"vocab_size": wmt14.VOCAB_SIZES[self.language]} | self.settings)

    def step(self) -> int:
        """Of the newest checkpoint."""
        return max(map(checkpoint_step, list_checkpoints(self.run)), default=0)

    def is_trained(self) -> bool:
        """As rank 0 sees it: the others' view of a network disk can lag."""
        team = find_group()
        done = team.rank == 0 and self.step() >= self.config().steps and (self.run / "model").exists()
        if done:
            stored = Recipe.load(self.run).config
            for key, wanted in checked_settings(self.settings).items():
                if key not in ("steps", "piece_tokens") and wanted != (used := getattr(stored, key)):
                    raise UserError(
                        f"{self.run} was trained with {key}={used}, not {wanted}: choose another --out"
                    )
        return team.share(done)[0]

    def wait_for_data(self) -> None:
        """For as long as rank 0 takes to prepare it, and then for a network disk to show it."""
        find_group().share(None, patient=True)
        deadline = time.monotonic() + 90
        while not (self.data / "data.json").exists():
            if time.monotonic() > deadline:
                raise UserError(f"this machine cannot see {self.data}: put --out on a disk that all share")
            time.sleep(1)

    def as_trial(self) -> "Job":
        kept = {key: value for key, value in self.changes.items() if key == "precision"}
        changes = kept | {"steps": 20, "batch_tokens": 256, "warmup": 5, "lr_scale": 0.2, "save_every": 10}
        return dataclasses.replace(self, root=self.folder / "trial", rehearse=True, changes=changes)

    def disk(self) -> dict[Path, int]:
        """The bytes that are still to be written into each folder: an estimate from above."""
        config = self.config()
        # A checkpoint is three times the weights, and the next is written before the oldest goes.
        run = 4 * count_parameters(config) * (3 * (config.keep_checkpoints + 1) + 3)
        needs = {self.run: max(0, run - sum(path.stat().st_size for path in self.run.rglob("*.safetensors")))}
        if not (self.data / "data.json").exists() and not self.rehearse:
            needs[self.data] = wmt14.disk_needed(self.pair)[1]
            if self.files is None:
                cache = cache_folder() / "wmt14"
                needs[cache] = sum(part.bytes_to_come(cache) for part in wmt14_files.downloads(self.language))
        return needs

    def require_room(self) -> None:
        if find_group().rank == 0:
            cure = "make room, or choose another disk with --out, and MINITRANSFORMER_CACHE for the downloads"
            require_room(self.disk(), cure)


def read_job(flags: list[str] | None, team: ProcessGroup) -> Job:
    """From the command line, unless `flags` are given. Only rank 0 prints from now on."""
    parser = Parser(description="The paper's run, from the download to the score.")
    add = parser.add_argument
    add("--gpus", type=int, default=0, metavar="N", help="start, on this many GPUs of each machine")
    add("--rehearse", action="store_true", help="start, with a tiny model on a small part of the data")
    add("--pair", default="en-de", choices=tuple(PAPERS_PAIRS), help="default en-de")
    add("--model", default="base", choices=tuple(PAPERS_TIME), help="default base")
    add("--from", dest="files", type=Path, metavar="DIR", help="WMT14's files, in place of a download")
    add("--out", type=Path, default=Path("runs/wmt14"), metavar="DIR", help="default runs/wmt14")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting of the recipe")
    add("--plain-ops", action="store_true", help="switch off every faster version of an op")
    add("--rank-timeout", type=float, default=TIMEOUT, metavar="S", help="give up on a silent rank")
    add("--resume", action="store_true", help="not needed: the same command always resumes")
    args = parser.parse_args(flags)
    if args.gpus < 0:
        parser.error("--gpus must be 0 or more")
    if team.rank:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115 (for as long as the process lives)
    changes = read_settings(None, args.set)
    root = args.out / "rehearsal" if args.rehearse else args.out
    job = Job(
        root,
        args.pair,
        args.model,
        args.gpus,
        args.rehearse,
        args.files,
        changes,
        args.plain_ops,
        args.rank_timeout,
    )
    job.config()  # a wrong setting shows now
    if job.files is not None and not job.files.is_dir() and not job.data.exists() and team.rank == 0:
        raise UserError(f"{job.files} is not a folder: give --from the folder that holds WMT14's files")
    return job


@contextmanager
def explained() -> Iterator[None]:
    """Show the library's messages, and end with a line, not a traceback, where the user can help it."""
    try:
        with messages_on_stderr(), find_group().failing_together():
            yield
    except KeyboardInterrupt:
        print("\nStopped. Run the same command to go on.", file=sys.stderr)
        raise SystemExit(130) from None
    except Exception as error:
        if (cause := explain(error)) is None:
            raise
        raise SystemExit(f"error: {cause}") from None


def rehearsal_files(job: Job) -> Path | None:
    """The user's, or else the real test sets and the smallest part of the training text. None if offline."""
    if job.files:
        return job.files
    if (named := os.environ.get("MINITRANSFORMER_DATA")) and Path(named, "wmt14").is_dir():
        return Path(named, "wmt14")
    names, folder = ("News Commentary v9", "newstest2013", "newstest2014"), cache_folder() / "wmt14-rehearsal"
    downloads = [wmt14_files.ARCHIVES[name] for name in names]
    try:
        if not all((folder / download.name).exists() for download in downloads):
            requests.head(downloads[0].url, timeout=5)  # a download would keep trying for minutes
        fetch_all(downloads, folder)
    except (UserError, requests.RequestException) as error:
        reason = error if isinstance(error, UserError) else "its address cannot be reached"
        print(f"WMT14 is not to hand: {reason}.\nThe toy corpus takes its place.")
        return None
    return folder


def describe_needs(job: Job) -> None:
    if job.rehearse:
        print(
            "A rehearsal takes a few minutes and up to 200 MB of disk, or more if --from is a whole corpus."
        )
        print("The real run would need the following.")
        job = dataclasses.replace(job, root=job.root.parent, rehearse=False, changes={})
    config, team = job.config(), find_group()
    cards = max(team.size, job.gpus) if job.gpus else 8
    parameters, tokens = count_parameters(config), config.steps * config.batch_tokens
    print(f"Estimates for {job.size} on {job.pair}, with {parameters:,} parameters, on {cards} GPUs:")
    for folder, size in reversed(job.disk().items()):
        print(f"  disk    {size / 1e9:5.1f} GB more in {folder}")
    # CUDA's own libraries; a copy of a checkpoint; and the sort that plans an epoch.
    host = (job.gpus or 8) * (2e9 + 45 * PAPERS_PAIRS[job.pair]) + 12 * parameters
    card = 22 * parameters + 2 * values_per_token(config) * config.batch_tokens / cards + 1e9
    print(f"  memory  {host / 1e9:5.1f} GB. This machine has {memory_bytes() / 1e9:.0f}")
    print(f"          {card / 1e9:5.1f} GB on each GPU. With less, an update is cut into more pieces")
    # Each weight does 2 operations a token going forward, and 4 going back.
    for name, rate in {"H100s": 250e12, "A100s": 100e12, "T4s": 15e12}.items():
        step = max(6 * parameters * config.batch_tokens / (rate * cards), 0.025)  # Python needs the 25 ms
        hours = config.steps * step / 3600
        print(f"  time    {hours:5.1f} hours on {name}, if each does {rate / 1e12:.0f} TFLOP/s")
    print(
        f"          for {tokens / 1e9:.1f} billion tokens. The paper took {PAPERS_TIME[job.size]} on 8 P100s"
    )


def write_report(job: Job, model: Path, outputs: list[str], sacre: Score, papers: Score) -> None:
    """report.md, its picture, and the same facts as report.json. The scores are printed too."""
    corpus, config = Corpus(job.data), Recipe.load(job.run).config
    lines = [json.loads(line) for line in (job.run / "log.jsonl").read_text().splitlines()]
    last = [line for line in lines if "loss" in line][-1]
    departures = [
        f"{key} is {ours}, not {theirs}"
        for key, (ours, theirs) in config.differences(job.papers_config()).items()
    ]
    if corpus.pairs["train"] < 0.8 * PAPERS_PAIRS[job.pair]:
        departures.insert(
            0, f"it has {corpus.pairs['train']:,} training pairs, not {PAPERS_PAIRS[job.pair]:,}"
        )
    test = "newstest2014" if corpus.name == "wmt14" else "the toy corpus's test set"
    theirs = TABLE_2[job.pair, job.size]
    scores = [
        f"| {test}, {len(outputs):,} sentences | This run | The paper's {job.size} | Signature |",
        "|---|---|---|---|",
        f"| sacreBLEU | {sacre.bleu:.2f} | | `{_cell(sacre.signature)}` |",
        f"| Tokenised, compounds split | {papers.bleu:.2f} | {theirs} | `{_cell(papers.signature)}` |",
    ]
    caveat = f"This is not the paper's run: {'; '.join(departures)}." if departures else ""
    caveat += f" {overlap}." if (overlap := corpus.overlap("test")) else ""
    facts = {
        "data": {"name": corpus.name, "pairs": corpus.pairs, "dropped": corpus.index["dropped"]},
        "training": {key: last[key] for key in ("step", "epoch", "target_tokens", "seconds", "loss")},
        "averaged": [checkpoint_step(path) for path in list_checkpoints(job.run)],
        "search": {"beam": job.beam, "alpha": 0.6},
        "settings": config.to_dict(),
        "versions": _versions(job, config),
    }
    text = [f"# WMT14 {job.pair}, {'a rehearsal' if job.rehearse else job.size}", "", *scores, "", caveat]
    text += ["", f"The model is `{model.name}`.", "", "![Curves](curves.png)"]
    for title, content in facts.items():
        items = content.items() if isinstance(content, dict) else [("steps", content)]
        text += ["", f"## {title.capitalize()}", "", *(f"- {key}: {value}" for key, value in items)]
    save_figure(plot_runs([job.run]), job.folder / "curves.png")
    results = {"sacrebleu": sacre._asdict(), "paper_bleu": papers._asdict(), "in_the_paper": theirs}
    writing.write_bytes(
        job.folder / "report.json",
        json.dumps(results | {"departures": departures} | facts, indent=2).encode(),
    )
    writing.write_bytes(job.folder / "report.md", "\n".join([*text, ""]).encode())

    print(f"On {test}:\n  sacreBLEU {sacre.bleu:.2f}  {sacre.signature}")
    print(f"  the paper's BLEU (tokenised, compounds split) {papers.bleu:.2f}, beside the paper's {theirs}")
    print(f"{caveat}\nThe report, with curves, settings and versions: {job.folder / 'report.md'}".strip())


def _cell(text: str) -> str:
    return text.replace("|", "\\|")


def _versions(job: Job, config: Config) -> dict[str, str]:
    """Of the machine that finished the run."""
    ranks = max(find_group().size, job.gpus, 1)
    device = open_device("cuda" if job.gpus else "cpu", config.precision).name
    found = {"ranks": f"{ranks}, on {device}", "system": platform.platform()}
    found |= {"python": platform.python_version(), "minitransformer": minitransformer.__version__}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
