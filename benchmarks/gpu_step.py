"""One side of benchmarks/gpu.py: a step of base on a GPU, ours or PyTorch's with autocast, and time by op.

Every side gets the same made-up batches. A step is timed from the host, and includes the upload of the batch,
Adam, and reading the loss back.
"""

import argparse
import functools
import json
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from autograd import no_grad
from autograd.ops import Op
from benchmarks.gpu import SIDES
from benchmarks.speed import model_flops
from minitransformer import Config, Transformer
from minitransformer.cli.settings import read_settings
from minitransformer.data.batching import Batch, made_up_batch
from minitransformer.decoding import beam_search
from minitransformer.decoding.stepping import next_token
from minitransformer.model.devices import open_device, precisions
from minitransformer.training.choice import configured_optimiser
from minitransformer.training.loop import training_loop
from minitransformer.training.loss_scale import LossScale
from minitransformer.training.progress import Progress
from minitransformer.training.schedule import scheduled_rate
from minitransformer.training.workers import Workers


class Ours:
    def __init__(self, config: Config) -> None:
        self.model = Transformer(config, device=open_device("cuda", config.precision))
        self.cupy, self.name = self.model.device.xp, self.model.device.name
        self.optimiser, self.workers = configured_optimiser(config)(self.model.weights), Workers(self.model)
        self.workers.loss_scale = LossScale(Progress(), self.model.device.precision)
        self.wait = self.cupy.cuda.Device().synchronize

    def update(self, batch: Batch, step: int) -> None:
        rate = functools.partial(scheduled_rate, self.model.config)
        training_loop(self.workers, self.optimiser, [(step, batch)], rate, lambda *_: None)

    def release(self) -> int:
        """Give back the memory that is kept for reuse, and say how much there was in all."""
        pool = self.cupy.get_default_memory_pool()
        held = pool.total_bytes()
        pool.free_all_blocks()
        return held

    def show_details(self, batch: Batch, step_ms: float) -> None:
        ballast, by_op = self.cupy.zeros(1 << 27, "float32"), Counter[str]()
        for _ in range(200):  # a queue to wait behind, so that no op's time includes waiting for Python
            ballast *= 1
        with timed_ops(self.cupy) as spans:
            self.update(batch, 1)
        self.wait()
        for name, start, stop in spans:
            by_op[name] += self.cupy.cuda.get_elapsed_time(start, stop)
        print("time by op, forward and backward:")
        for name, taken in [*by_op.most_common(), ("the rest of the step", step_ms - by_op.total())]:
            print(f"{name:>26}: {taken:5.1f} ms")
        for source in (batch.source[:64], batch.source[:512]):
            rate = len(source) / min(self._seconds_to_decode(source) for _ in range(3))
            print(f"decoding, beam 4, {len(source)} at a time: {rate:,.0f} sentences/s")

    def _seconds_to_decode(self, source: Any) -> float:
        began, step = time.perf_counter(), functools.partial(next_token, self.model)
        with no_grad():  # with no end symbol, every output has the same length
            beam_search(step, self.model.first_state(source), [source.shape[1]] * len(source), beam=4, end=-1)
        return time.perf_counter() - began


class Theirs:
    def __init__(self, config: Config, compiled: bool) -> None:
        import torch  # late, so that our side runs without it

        from benchmarks.peer import Peer, PeerTrainer

        precision = precisions("cuda")[0] if config.precision == "auto" else config.precision
        torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"
        autocast = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)
        self.update = PeerTrainer(Peer(Transformer(config), compiled=compiled).cuda(), autocast).update
        self.torch, self.wait = torch, torch.cuda.synchronize
        self.name = f"PyTorch {torch.__version__} in {precision}"

    def release(self) -> int:
        held = self.torch.cuda.memory_reserved()
        self.torch.cuda.empty_cache()
        return held

    def show_details(self, batch: Batch, step_ms: float) -> None:
        with self.torch.profiler.profile() as profile:
            self.update(batch, 1)
        print(profile.key_averages().table(sort_by="self_device_time_total", row_limit=25))


@contextmanager
def timed_ops(cupy: Any) -> Iterator[list[tuple[str, Any, Any]]]:
    """Put a CUDA event before and after each outermost op, forward and backward."""
    spans, raw, inside = [], Op.raw, False

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)  # which keeps `adds_in_place`
        def call(*args: Any, **options: Any) -> Any:
            nonlocal inside
            start, stop, inside = cupy.cuda.Event(), cupy.cuda.Event(), True
            start.record()
            result = function(*args, **options)
            stop.record()
            inside = False
            spans.append((name, start, stop))
            return result

        return call

    def timed_raw(op: Op, *args: Any, **options: Any) -> tuple[Any, ...]:
        if inside or op.name in ("reshape", "transpose"):  # views cost the card nothing
            return raw(op, *args, **options)
        result = timed(op.name, raw)(op, *args, **options)
        return result and (result[0], timed(op.name, result[1]), *result[2:])

    Op.raw = timed_raw
    try:
        yield spans
    finally:
        Op.raw = raw


def milliseconds(side: Ours | Theirs, batches: list[Batch]) -> float:
    side.wait()
    began = time.perf_counter()
    for step, batch in enumerate(batches, 1):
        side.update(batch, step)
    side.wait()
    return 1000 * (time.perf_counter() - began) / len(batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("side", choices=SIDES)
    add("--out", type=Path, help="for the figures so far, as JSON")
    add("--preset", default="base")
    add("--set", action="append", default=[], metavar="KEY=VALUE")
    add("--lengths", type=int, nargs="+", default=[32, 12, 64, 128], help="the first gets details")
    add("--rounds", type=int, default=3)
    add("--steps", type=int, default=8, help="in each round")
    args = parser.parse_args()

    config, found = Config.preset(args.preset, **read_settings(None, args.set)), {}
    side = Ours(config) if args.side == "ours" else Theirs(config, args.side == "compiled")
    print(f"{args.preset}, {config.batch_tokens:,} tokens, {side.name}")
    for length in args.lengths:
        batches = [
            made_up_batch(config.vocab_size, config.batch_tokens, length, n) for n in range(args.steps)
        ]
        times = [milliseconds(side, batches) for _ in range(1 + args.rounds)][1:]  # the first warms up
        ms, flops = statistics.median(times), statistics.mean(model_flops(config, batch) for batch in batches)
        found[length] = {"ms": ms, "GB": side.release() / 1e9}
        print(
            f"sentences of {length} tokens: {ms:.1f} ms (from {min(times):.1f} to {max(times):.1f}), "
            f"{flops / ms / 1e9:.0f} TFLOP/s, {found[length]['GB']:.1f} GB reserved"
        )
        if args.out:
            args.out.write_text(json.dumps(found))
        if len(found) == 1:
            side.show_details(batches[0], ms)
            side.release()


if __name__ == "__main__":
    main()
