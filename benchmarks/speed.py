"""Training speed and peak memory, beside PyTorch.

Each side lives in a process of its own, so that its memory can be measured. They take turns on the same
batches, and one sleeps while the other works.
"""

import argparse
import itertools
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import numpy as np
from threadpoolctl import threadpool_limits

from minitransformer import Adam, Config, Transformer
from minitransformer.cli.settings import read_settings
from minitransformer.data import Batch, Corpus, batches
from minitransformer.machine import core_count
from minitransformer.symbols import PAD
from minitransformer.training import learning_rate
from minitransformer.training.workers import Workers

OURS, PEER = "minitransformer", "PyTorch"

# The state of one side, in that side's process.
_update: Callable[[Batch, int], object]
_memory_after_imports: float
_open = ExitStack()


def start(side: str, config: Config, args: argparse.Namespace) -> None:
    global _update, _memory_after_imports
    if side == PEER:
        import torch

        from benchmarks.peer import Peer, PeerTrainer

        torch.set_num_threads(args.threads)
        _memory_after_imports = peak_megabytes()
        _update = PeerTrainer(Peer(Transformer(config))).update
    else:
        _memory_after_imports = peak_megabytes()
        model = Transformer(config)
        adam, workers = Adam(model.weights), _open.enter_context(Workers(model, args.threads, args.workers))

        def _update(batch: Batch, step: int) -> object:
            rate = learning_rate(step, config.d_model, config.warmup, config.lr_scale)
            return workers.update(batch, step, adam, rate)


def take_turn(turn: list[Batch], first_step: int) -> tuple[float, float, float]:
    """Seconds, peak megabytes, and how much of that was there after the imports."""
    began = time.perf_counter()
    for step, batch in enumerate(turn, first_step):
        _update(batch, step)
    return time.perf_counter() - began, peak_megabytes(), _memory_after_imports


def peak_megabytes() -> float:
    if sys.platform == "win32":
        return float("nan")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def sgemm_rate(threads: int, size: int = 2048) -> float:
    """FLOP a second in a large float32 product: the best of two."""
    matrix, best = np.ones((size, size), np.float32), float("inf")
    with threadpool_limits(threads):
        for _ in range(2):
            began = time.perf_counter()
            matrix @ matrix
            best = min(best, time.perf_counter() - began)
    return 2 * size**3 / best


def model_flops(config: Config, batch: Batch) -> float:
    """The products that the real tokens need: 2 FLOP a multiply-add, once forward and twice backward."""
    source, target = ((side != PAD).sum(1) for side in batch)
    inner = config.heads * (config.d_k + config.d_v)
    projections, feed_forward = config.d_model * inner, 2 * config.d_model * config.d_ff
    per_layer = (
        source.sum() * (3 * projections + feed_forward)  # the decoder projects its keys and values too
        + target.sum() * (3 * projections + feed_forward)
        + (source**2 + target**2 + source * target).sum() * inner
    )
    return 6.0 * (config.layers * per_layer + target.sum() * config.d_model * config.vocab_size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a prepared corpus")
    parser.add_argument("--preset", default="tiny")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--steps", type=int, default=10, help="in each round")
    parser.add_argument("--threads", type=int, default=core_count())
    parser.add_argument("--workers", type=int, help="at most this many of our threads take pieces of a batch")
    args = parser.parse_args()

    corpus = Corpus(args.data)
    settings = {"vocab_size": len(corpus.vocabulary), "batch_tokens": 2048} | read_settings(None, args.set)
    config = Config.preset(args.preset, **settings)
    stream = (batch for batch, _ in batches(corpus.split("train"), config.batch_tokens))
    print(
        f"{args.preset}: vocabulary {config.vocab_size}, {config.batch_tokens} tokens an update, "
        f"dropout {config.dropout}, {args.threads} threads"
    )

    seconds: dict[str, list[float]] = {OURS: [], PEER: []}
    memory, tokens, flops, sgemm = {}, 0, 0.0, 0.0
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        sides = {
            side: stack.enter_context(ProcessPoolExecutor(1, spawn, start, (side, config, args)))
            for side in seconds
        }
        for round_number in range(args.rounds + 1):  # round 0 warms up
            turn = list(itertools.islice(stream, args.steps))
            for side in (OURS, PEER) if round_number % 2 else (PEER, OURS):
                taken, *memory[side] = (
                    sides[side].submit(take_turn, turn, 1 + round_number * args.steps).result()
                )
                seconds[side] += [taken] if round_number else []
                time.sleep(0.3)  # idle threads spin for a moment
            sgemm = max(sgemm, sgemm_rate(args.threads))  # in every round: a shared machine has slow spells
            time.sleep(0.3)
            if round_number:
                tokens += sum(batch.target_tokens for batch in turn)
                flops += sum(model_flops(config, batch) for batch in turn)

    print(f"sgemm: {sgemm / 1e9:.1f} GFLOP/s")
    for side, times in seconds.items():
        peak, imports = memory[side]
        print(
            f"{side:>16}: {tokens / sum(times):6,.0f} target tokens/s, "
            f"{flops / sum(times) / sgemm:.0%} of sgemm, "
            f"peak {peak:,.0f} MB ({peak - imports:,.0f} MB above its imports)"
        )
    ratios = [theirs / ours for ours, theirs in zip(seconds[OURS], seconds[PEER], strict=True)]
    print(
        f"ratio: {sum(seconds[PEER]) / sum(seconds[OURS]):.2f} "
        f"(by round: median {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
