"""The report on a run of WMT14: its scores beside the paper's, and all that is needed to repeat it."""

import json
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from minitransformer.data import Corpus
from minitransformer.model.devices import open_device
from minitransformer.plots import plot_runs, save_figure
from minitransformer.runs.recipe import Recipe
from minitransformer.scoring.bleu import Score
from minitransformer.system import __version__, writing
from minitransformer.training.checkpoints import checkpoint_step, list_checkpoints
from minitransformer.training.parallel import find_group
from paper_run.job import PAPERS_PAIRS, Job

TABLE_2 = {("en-de", "base"): 27.3, ("en-de", "big"): 28.4, ("en-fr", "base"): 38.1, ("en-fr", "big"): 41.8}
PACKAGES = (
    "numpy", "sentencepiece", "sacrebleu", "sacremoses", "mpi4py",
    "cupy-cuda12x", "cupy-cuda13x", "nvidia-nccl-cu12", "nvidia-nccl-cu13",
)  # fmt: skip


def write_report(job: Job, model: Path, outputs: list[str], sacre: Score, papers: Score) -> str:
    """Write report.md, its picture, and the same facts as report.json. Returns a summary to print."""
    corpus, config = Corpus(job.data), Recipe.load(job.run).config
    lines = [json.loads(line) for line in (job.run / "log.jsonl").read_text().splitlines()]
    last = [line for line in lines if "loss" in line][-1]
    facts = {
        "data": {"name": corpus.name, "pairs": corpus.pairs, "dropped": corpus.index["dropped"]},
        "training": {key: last[key] for key in ("step", "epoch", "target_tokens", "seconds", "loss")},
        "averaged": [checkpoint_step(path) for path in list_checkpoints(job.run)],
        "search": {"beam": job.beam, "alpha": 0.6},
        "settings": config.to_dict(),
        "versions": _versions(job, config.precision),
    }
    differences = config.differences(job.papers_config)
    departures = [f"{key} is {ours}, not {theirs}" for key, (ours, theirs) in differences.items()]
    if (pairs := corpus.pairs["train"]) < 0.8 * PAPERS_PAIRS[job.pair]:
        departures.insert(0, f"it has {pairs:,} training pairs, not {PAPERS_PAIRS[job.pair]:,}")
    caveat = f"This is not the paper's run: {'; '.join(departures)}." if departures else ""
    caveat += f" {overlap}." if (overlap := corpus.overlap("test")) else ""

    test = "newstest2014" if corpus.name == "wmt14" else "the toy corpus's test set"
    theirs = TABLE_2[job.pair, job.size]
    signatures = [score.signature.replace("|", "\\|") for score in (sacre, papers)]
    text = [
        f"# WMT14 {job.pair}, {'a rehearsal' if job.rehearse else job.size}\n",
        f"| {test}, {len(outputs):,} sentences | This run | The paper's {job.size} | Signature |",
        "|---|---|---|---|",
        f"| sacreBLEU | {sacre.bleu:.2f} | | `{signatures[0]}` |",
        f"| Tokenised, compounds split | {papers.bleu:.2f} | {theirs} | `{signatures[1]}` |",
        f"\n{caveat}\n\nThe model is `{model.name}`.\n\n![Curves](curves.png)",
    ]
    for title, content in facts.items():
        items = content.items() if isinstance(content, dict) else [("steps", content)]
        text += [f"\n## {title.capitalize()}\n", *(f"- {key}: {value}" for key, value in items)]
    scores = {"sacrebleu": sacre._asdict(), "paper_bleu": papers._asdict(), "in_the_paper": theirs}
    results = scores | {"departures": departures} | facts
    save_figure(plot_runs([job.run]), job.folder / "curves.png")
    writing.write_bytes(job.folder / "report.json", json.dumps(results, indent=2).encode())
    writing.write_bytes(job.folder / "report.md", "\n".join([*text, ""]).encode())
    return (
        f"On {test}:\n  sacreBLEU {sacre.bleu:.2f}  {sacre.signature}\n"
        f"  the paper's BLEU (tokenised, compounds split) {papers.bleu:.2f}, beside the paper's {theirs}\n"
    ) + f"{caveat}\nThe report, with curves, settings and versions: {job.folder / 'report.md'}".strip()


def _versions(job: Job, precision: str) -> dict[str, str]:
    """The software and the devices of the machine that finished the run."""
    ranks = max(find_group().size, job.gpus, 1)
    device = open_device("cuda" if job.gpus else "cpu", precision).name
    found = {"ranks": f"{ranks}, on {device}", "system": platform.platform()}
    found |= {"python": platform.python_version(), "minitransformer": __version__}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
