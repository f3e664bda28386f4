"""How long a run will take, and how many cards are worth paying for: by arithmetic, and by timing."""

import functools
import sys
import time
from contextlib import nullcontext

from minitransformer.data.batching import made_up_batch
from minitransformer.model import Config, Transformer
from minitransformer.model.devices import open_device
from minitransformer.training.choice import configured_optimiser
from minitransformer.training.loop import training_loop
from minitransformer.training.loss_scale import LossScale
from minitransformer.training.parallel import ProcessGroup, find_group, run_ranks
from minitransformer.training.parallel.group import ALONE
from minitransformer.training.parallel.nccl import on_gpus
from minitransformer.training.progress import Progress
from minitransformer.training.workers import Workers

HOST_SECONDS = 0.02  # to queue an update of six layers, whatever its size. An estimate: see docs/gpu.md
NEARLY = 1.25  # fewer cards are nearly as fast if they take at most this many times as long
LENGTHS = 16, 28, 36, 56  # about as long as WMT14's sentences


def estimated_seconds(config: Config, cards: int, operations_a_second: float) -> float:
    """The time of an update. Each weight does 2 operations a token going forward, and 4 going back."""
    operations = 6 * Transformer.count_parameters(config) * config.batch_tokens
    return max(operations / (cards * operations_a_second), HOST_SECONDS * sum(config.depths) / 12)


def timed_seconds(config: Config, gpus: int, timeout: float) -> dict[int, float]:
    """The time of an update, by the number of cards: all of them, half of them, and so on down to one."""
    work, group = functools.partial(_time_shares, config, timeout), find_group()
    return work(group) if group.size > 1 or gpus == 1 else run_ranks(work, gpus)[0]


def _time_shares(config: Config, timeout: float, group: ProcessGroup) -> dict[int, float]:
    """For fewer cards, every rank takes the share that it would then have."""
    group.timeout = timeout
    with on_gpus(group) if group.size > 1 else nullcontext():
        model = Transformer(config, device=open_device("cuda", config.precision))
        group.all_reduce(model.weights.grad)  # NCCL takes its memory at first use: before we fill the card
        counts = [group.size >> halvings for halvings in range(group.size.bit_length())]
        seconds = {cards: _time_updates(model, cards, group if cards > 1 else ALONE) for cards in counts}
        del model
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
        return group.all_gather(seconds)[0]


def _time_updates(model: Transformer, cards: int, group: ProcessGroup) -> float:
    config, optimiser = model.config, configured_optimiser(model.config)(model.weights)
    share = config.batch_tokens // cards
    batches = [made_up_batch(config.vocab_size, max(share, length), length) for length in LENGTHS]
    with Workers(model, group=group) as workers:
        workers.loss_scale = LossScale(Progress(), model.device.precision)
        for _ in ("to warm up", "to time"):
            began = time.perf_counter()
            training_loop(workers, optimiser, enumerate(batches, 1), lambda _: 1e-6, lambda *_: None)
    return (time.perf_counter() - began) / len(batches)


def fewest_worth_having(seconds: dict[int, float]) -> int:
    return min(cards for cards, taken in seconds.items() if taken <= NEARLY * min(seconds.values()))


def describe_pace(seconds: dict[int, float], steps: int) -> str:
    most, enough = max(seconds), fewest_worth_having(seconds)
    lines = [f"Timed on made-up sentences, for the {steps:,} updates that are left, without validation:"]
    for cards, taken in seconds.items():
        hours = steps * taken / 3600
        lines.append(
            f"  --gpus {cards:<2} {1000 * taken:6.0f} ms an update, {hours:5.1f} hours, "
            f"{cards * hours:5.1f} card-hours to pay for"
        )
    if enough < most:
        lines.append(
            f"--gpus {enough} would be nearly as fast as {most}, or faster. A run resumes on any number."
        )
    return "\n".join(lines)
