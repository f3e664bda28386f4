"""Training speed and peak memory, beside PyTorch.

Each side lives in a process of its own, so that its memory can be measured. They take turns on the same
batches, and one sleeps while another works.
"""

import argparse
import itertools
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from minitransformer import Config, Transformer
from minitransformer.cli.settings import read_settings
from minitransformer.data import Batch, Corpus, batches
from minitransformer.data.symbols import PAD
from minitransformer.system.machine import core_count
from minitransformer.tasks import Translation
from minitransformer.training.choice import configured_optimiser
from minitransformer.training.loop import training_loop
from minitransformer.training.schedule import scheduled_rate
from minitransformer.training.workers import Workers

OURS, EAGER, COMPILED = "minitransformer", "PyTorch eager", "torch.compile"


class Turn(NamedTuple):
    seconds: float
    tokens: int
    flops: float
    peak_megabytes: float


# The state of one side, in that side's process.
_update: Callable[[Batch, int], object]
_graphs: Callable[[], int] = int  # how many have been compiled
_stream: Iterator[tuple[int, Batch]]
_config: Config
_open = ExitStack()


def start(side: str, config: Config, args: argparse.Namespace) -> None:
    global _update, _graphs, _stream, _config
    corpus, model = Corpus(args.data), Transformer(config)
    task = Translation(corpus, config)
    task.start(model)
    stream = batches(corpus.split("train"), config.batch_tokens, groups=config.length_groups)
    _config, _stream = config, enumerate((batch for batch, _ in stream), 1)
    if side == OURS:
        optimiser, rate = configured_optimiser(config)(model.parameters()), partial(scheduled_rate, config)
        workers = _open.enter_context(Workers(model, args.threads, args.workers, task=task))

        def _update(batch: Batch, step: int) -> None:
            training_loop(workers, optimiser, [(step, batch)], rate, lambda *_: None)
    else:
        import torch

        from benchmarks.peer import Peer, PeerTrainer, compiled_graphs

        torch.set_num_threads(args.threads)
        _update = PeerTrainer(Peer(model, compiled=side == COMPILED)).update
        if side == COMPILED:
            _graphs = compiled_graphs


def take_turn(steps: int) -> Turn:
    """Making the batches counts. Compiling does not: an update in which it happens is taken again."""
    began = time.perf_counter()
    turn = list(itertools.islice(_stream, steps))
    seconds = time.perf_counter() - began
    for step, batch in turn:
        graphs = None
        while graphs != _graphs():
            graphs, began = _graphs(), time.perf_counter()
            _update(batch, step)
        seconds += time.perf_counter() - began
    tokens = sum(batch.target_tokens for _, batch in turn)
    return Turn(seconds, tokens, sum(model_flops(_config, batch) for _, batch in turn), peak_megabytes())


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
    encoder = source.sum() * (2 * projections + feed_forward) + (source**2).sum() * inner
    decoder = (
        source.sum() * projections  # its keys and values
        + target.sum() * (3 * projections + feed_forward)
        + (target**2 + source * target).sum() * inner
    )
    logits = target.sum() * config.d_model * (config.softmax_sample or config.vocab_size)
    return 6.0 * (np.dot(config.depths, (encoder, decoder)) + logits)


def in_turns(sides: Sequence[str], round_number: int) -> Sequence[str]:
    """The order changes each round, so that a drift in the machine's speed favours nobody."""
    return sides if round_number % 2 else sides[::-1]


def speed_ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """From the seconds of each round."""
    ratios = [their / our for our, their in zip(ours, theirs, strict=True)]
    spread = f"median {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"
    return f"ours is {sum(theirs) / sum(ours):.2f} times as fast (by round: {spread})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a prepared corpus")
    parser.add_argument("--preset", default="tiny")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--steps", type=int, default=10, help="in each round")
    parser.add_argument("--threads", type=int, default=core_count())
    parser.add_argument("--workers", type=int, help="at most this many of our threads take micro-batches")
    parser.add_argument("--compile", action="store_true", help="add torch.compile. It needs a C++ compiler")
    args = parser.parse_args()

    settings = {"vocab_size": len(Corpus(args.data).vocabulary), "dropout": 0.1}
    settings["batch_tokens"] = min(2048, Config.preset(args.preset).batch_tokens)
    config = Config.preset(args.preset, **settings | read_settings(None, args.set))
    print(
        f"{args.preset}: vocabulary {config.vocab_size}, {config.batch_tokens} tokens an update, "
        f"dropout {config.dropout}, {args.threads} threads"
    )

    sides = [OURS, EAGER, COMPILED] if args.compile else [OURS, EAGER]
    turns: dict[str, list[Turn]] = {side: [] for side in sides}
    sgemm_rates = []
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {
            side: stack.enter_context(ProcessPoolExecutor(1, spawn, start, (side, config, args)))
            for side in sides
        }
        for round_number in range(args.rounds + 1):  # round 0 warms up
            for side in in_turns(sides, round_number):
                turn = processes[side].submit(take_turn, args.steps).result()
                turns[side] += [turn] if round_number else []
                time.sleep(0.3)  # idle threads spin for a moment
            sgemm_rates.append(sgemm_rate(args.threads))  # in every round: a shared machine has slow spells
            time.sleep(0.3)

    print(f"sgemm: {max(sgemm_rates) / 1e9:.1f} GFLOP/s at best, median {np.median(sgemm_rates) / 1e9:.1f}")
    seconds = {side: [turn.seconds for turn in turns[side]] for side in sides}
    for side in sides:
        total, tokens, flops, _ = np.sum(turns[side], axis=0)
        print(
            f"{side:>16}: {tokens / total:6,.0f} target tokens/s, "
            f"{flops / total / max(sgemm_rates):.0%} of sgemm, peak {turns[side][-1].peak_megabytes:,.0f} MB"
            + (f"; {speed_ratio(seconds[OURS], seconds[side])}" if side != OURS else "")
        )


if __name__ == "__main__":
    main()
