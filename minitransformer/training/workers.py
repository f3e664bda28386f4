"""One update on all cores.

NumPy uses several cores only for matrix products. So each thread takes whole pieces of the batch through
the model, with a gradient buffer of its own. The gradient of a sum is the sum of the gradients, so adding
the buffers gives the batch's gradient. The order of adding is fixed, so the same threads give the same bits.
Ranks are the same idea again: each has a share of the batch, and an all-reduce adds their buffers.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from autograd import Array, Tensor, no_grad
from minitransformer.data.batching import Batch, micro_batches
from minitransformer.data.symbols import MAX_SENTENCE_TOKENS
from minitransformer.model import Config, Transformer
from minitransformer.model.transformer import Loss
from minitransformer.model.weights import count_parameters
from minitransformer.ops.dropout import Key
from minitransformer.system.machine import keep_freed_memory, memory_bytes, require_memory
from minitransformer.training.adam import Adam, blocks
from minitransformer.training.memory import piece_tokens_on_cpu, values_per_token
from minitransformer.training.parallel.group import ALONE, ProcessGroup

T = TypeVar("T")

SMALLEST_PIECE = 256  # tokens. On less, threads mostly wait for Python's lock


class Totals(NamedTuple):
    """Losses in nats, summed over `tokens` real target tokens."""

    smoothed: float
    unsmoothed: float
    tokens: int


NOTHING = Totals(0.0, 0.0, 0)


class Abandoned(Exception):
    """Work was dropped half done, because `Workers.cancel` was set. The weights have not changed."""


def unless_abandoned(team: ProcessGroup, cancel: threading.Event, work: Callable[[], T]) -> T:
    """A roll call after `work`: if one rank was cancelled, all give up. It also finds a rank that hangs."""
    with suppress(Abandoned):
        result = work()
    if any(team.share(cancel.is_set())):
        raise Abandoned
    return result


def piece_key(config: Config, step: int, number: int, team: ProcessGroup) -> Key:
    """No two pieces of a run have the same dropout, on whichever ranks they are."""
    return config.seed, step, number * team.size + team.rank


def choose_workers(config: Config, threads: int) -> int:
    """As many as there are threads, work and memory for."""
    parameters = count_parameters(config)
    tokens = max(min(piece_tokens_on_cpu(config), 2 * config.batch_tokens), MAX_SENTENCE_TOKENS)
    # An estimate, in float32: weights and Adam's two moments; then each worker's gradient and activations.
    shared, each = 4 * 3 * parameters, 4 * (parameters + tokens * values_per_token(config))
    cure = "lower piece_tokens, layers, d_model or d_ff"
    require_memory(shared + each, f"training {parameters:,} parameters", cure)
    affordable = (memory_bytes() * 3 // 4 - shared) // each
    return max(1, min(threads, config.batch_tokens // SMALLEST_PIECE, affordable))


class Workers:
    """Use it in a `with` block. Threads that are not workers go to the matrix products."""

    def __init__(
        self, model: Transformer, threads: int, most: int | None = None, team: ProcessGroup = ALONE
    ) -> None:
        self.model, self.threads, self.team = model, threads, team
        self.count = choose_workers(model.config, min(threads, most or threads))
        self.piece_tokens = piece_tokens_on_cpu(model.config)
        self.cancel = threading.Event()
        weights = model.weights
        self._buffers = [weights.grad, *(np.zeros_like(weights.grad) for _ in range(self.count - 1))]
        self._views: list[dict[Tensor, Array]] = [
            {weights[name]: view for name, view in weights.views(buffer).items()} for buffer in self._buffers
        ]

    def __enter__(self) -> Self:
        keep_freed_memory()
        self._stack = ExitStack()
        self._stack.enter_context(threadpool_limits(self.threads // self.count, "blas"))
        self._pool = self._stack.enter_context(ThreadPoolExecutor(self.count))
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel.set()
        self._stack.close()

    def update(self, batch: Batch, step: int, adam: Adam, rate: float, tokens: int = 0) -> Totals | None:
        """Train on one batch. If the gradient is not finite, change nothing and return None.

        In a team, `batch` is this rank's share, and `tokens` counts the target tokens of all the shares.
        """
        totals = self.gradient(batch, step, tokens)
        if totals is not None:
            adam.step(rate, self._map)
        return totals

    def gradient(self, batch: Batch, step: int, tokens: int = 0) -> Totals | None:
        """Leave the gradient of the batch's mean loss in `weights.grad`. None if it is not finite."""
        team, gradient = self.team, self._buffers[0]
        pieces = micro_batches(batch, self.piece_tokens, self.count)
        share = 1 / (tokens or batch.target_tokens)  # of the whole update: a mean of means would be wrong

        def work(number: int) -> Totals:
            worker = number % self.count
            loss = self._loss(pieces[number], piece_key(self.model.config, step, number, team))
            loss.smoothed.backward(share, into=self._views[worker])
            return _totals(loss)

        def add_buffers(block: slice) -> None:
            for buffer in self._buffers[1:]:
                gradient[block] += buffer[block]

        def is_finite(block: slice) -> bool:
            return bool(np.isfinite(gradient[block] @ gradient[block]))  # Adam squares it

        self._map(lambda buffer: buffer.fill(0), self._buffers)
        totals = self._team_totals(work, range(len(pieces)))
        self._map(add_buffers, blocks(gradient))
        team.sum(gradient)
        finite = all(self._map(is_finite, blocks(gradient)))  # of the sum, so every rank finds the same
        return totals if finite and np.isfinite(totals.smoothed) else None

    def measure(self, batch: Batch) -> Totals:
        """The loss with no dropout and no gradient."""

        def work(piece: Batch) -> Totals:
            with no_grad():
                return _totals(self._loss(piece, None))

        return self._team_totals(work, micro_batches(batch, self.piece_tokens, self.count))

    def _team_totals(self, work: Callable[[Any], Totals], items: Sequence[Any]) -> Totals:
        ours = unless_abandoned(self.team, self.cancel, lambda: add_totals(self._map(work, items)))
        return add_totals(self.team.share(ours))

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Each worker takes every `count`-th item. The results come back worker by worker."""

        def work(worker: int) -> list[Any]:
            with np.errstate(all="ignore"):  # an overflow is found in the sum, and reported once
                return [function(item) for item in items[worker :: self.count]]

        return [result for results in self._pool.map(work, range(self.count)) for result in results]

    def _loss(self, piece: Batch, key: Key | None) -> Loss:
        if self.cancel.is_set():  # an update of base takes minutes, and a signal should not wait for it
            raise Abandoned
        return self.model.loss(*piece, key=key)


def _totals(loss: Loss) -> Totals:
    return Totals(float(loss.smoothed), float(loss.unsmoothed), loss.tokens)


def add_totals(pieces: list[Totals]) -> Totals:
    return Totals(*map(sum, zip(NOTHING, *pieces, strict=True)))
