"""Does a corpus of WMT14 en-fr's size hold training up? It makes up 36M pairs, which take 5 GB of disk.

It times a start and a resume on several ranks under mpiexec, reads from Linux how much of the mapped tokens
each rank has to itself, and times the making of one rank's share of each batch.
"""

import argparse
import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.made_up import default_folder, made_up_corpus
from minitransformer.data import Corpus
from minitransformer.data.batching import batches, micro_batches, plan_epoch

BATCH_TOKENS = 25_000
# The model is as small as can be, so that the time to the first step is the data's.
MODEL = "layers=1", "d_model=8", "d_ff=8", "heads=1", "batch_tokens=256", "warmup=1"


def time_to_a_step(corpus: Corpus, run: Path, ranks: int) -> None:
    log = run / "log.jsonl"
    before = log.stat().st_size if log.exists() else 0
    mpiexec = [str(Path(sys.executable).with_name("mpiexec")), "-n", str(ranks)] * (ranks > 1)
    command = [sys.executable, "-m", "minitransformer", "train", corpus.folder, "--out", run, "--resume"]
    began = time.perf_counter()
    with subprocess.Popen(
        [*mpiexec, *command, *(f"--set={setting}" for setting in MODEL)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        while not log.exists() or log.stat().st_size <= before:
            if process.poll() is not None:
                sys.exit(f"training failed: {' '.join(map(str, process.args))}")
            time.sleep(0.05)
        seconds, memory = time.perf_counter() - began, describe_memory(corpus)
        process.terminate()
    print(f"{'resume' if before else 'start'} on {ranks} rank{'s' * (ranks > 1)}: {seconds:.1f} s. {memory}")


def describe_memory(corpus: Corpus) -> str:
    """Of the processes that map the corpus."""
    ranks = []
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if str(corpus.folder / "train.target.tokens") in status.with_name("maps").read_text():
                ranks.append(dict(re.findall(r"(\w+):\s+(\d+) kB", status.read_text())))
        except OSError:
            continue
    own, mapped, peak = (
        max((int(rank[key]) for rank in ranks), default=0) / 1e6 for key in ("RssAnon", "RssFile", "VmHWM")
    )
    return (
        f"A rank holds {own:.2f} GB of its own and maps {mapped:.2f} GB in common (peak of both {peak:.1f})"
    )


def time_batches(corpus: Corpus, ranks: int) -> None:
    split, began = corpus.split("train"), time.perf_counter()
    epoch = len(plan_epoch(split, BATCH_TOKENS, 0, 0))
    planning = time.perf_counter() - began
    stream = batches(split, BATCH_TOKENS, 0, (0, 0), 0, ranks)
    next(stream)
    count, turns = min(1000, (epoch - 1) // 3), []
    for _ in range(3):  # the first may have to wait for the disk
        began = time.perf_counter()
        for batch, _ in itertools.islice(stream, count):
            micro_batches(batch, 100_000)
        turns.append(f"{1000 * (time.perf_counter() - began) / count:.1f}")
    print(
        f"one of {ranks} shards of {BATCH_TOKENS:,} tokens: {', '.join(turns)} ms in turns of {count}. "
        f"Planning an epoch of {epoch:,} steps: {planning:.1f} s, or {1000 * planning / epoch:.2f} ms a step"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=36_000_000)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 8])
    parser.add_argument("--folder", type=Path, default=default_folder(), help="for the made-up corpus")
    args = parser.parse_args()
    corpus = made_up_corpus(args.folder.resolve(), args.pairs)
    for ranks in args.ranks:
        with tempfile.TemporaryDirectory() as run:
            for _ in range(2):
                time_to_a_step(corpus, Path(run), ranks)
    time_batches(corpus, max(args.ranks))


if __name__ == "__main__":
    main()
