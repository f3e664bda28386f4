"""One update on all cores.

NumPy uses several cores only for matrix products. So each thread takes whole pieces of the batch through
the model, with a gradient buffer of its own. The gradient of a sum is the sum of the gradients, so adding
the buffers gives the batch's gradient. The order of adding is fixed, so the same threads give the same bits.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from autograd import Array, Tensor, no_grad
from minitransformer.data.batching import Batch, cut_into_pieces
from minitransformer.machine import keep_freed_memory, memory_bytes, require_memory
from minitransformer.model import Config, Transformer
from minitransformer.model.transformer import Loss
from minitransformer.model.weights import count_parameters
from minitransformer.ops.dropout import Key
from minitransformer.symbols import MAX_SENTENCE_TOKENS
from minitransformer.training.adam import Adam, blocks
from minitransformer.training.memory import CPU_PIECE_TOKENS, values_per_token

SMALLEST_PIECE = 256  # tokens. On less, threads mostly wait for Python's lock


class Totals(NamedTuple):
    """Losses in nats, summed over `tokens` real target tokens."""

    smoothed: float
    unsmoothed: float
    tokens: int


NOTHING = Totals(0.0, 0.0, 0)


class Abandoned(Exception):
    """Work was dropped half done, because `Workers.cancel` was set. The weights have not changed."""


def choose_workers(config: Config, threads: int) -> int:
    """As many as there are threads, work and memory for."""
    parameters = count_parameters(config)
    tokens = max(min(config.piece_tokens or CPU_PIECE_TOKENS, 2 * config.batch_tokens), MAX_SENTENCE_TOKENS)
    # An estimate, in float32: weights and Adam's two moments; then each worker's gradient and activations.
    shared, each = 4 * 3 * parameters, 4 * (parameters + tokens * values_per_token(config))
    cure = "lower piece_tokens, layers, d_model or d_ff"
    require_memory(shared + each, f"training {parameters:,} parameters", cure)
    affordable = (memory_bytes() * 3 // 4 - shared) // each
    return max(1, min(threads, config.batch_tokens // SMALLEST_PIECE, affordable))


class Workers:
    """Use it in a `with` block. Threads that are not workers go to the matrix products."""

    def __init__(self, model: Transformer, threads: int, most: int | None = None) -> None:
        self.model, self.threads = model, threads
        self.count = choose_workers(model.config, min(threads, most or threads))
        self.piece_tokens = model.config.piece_tokens or CPU_PIECE_TOKENS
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

    def update(self, batch: Batch, step: int, adam: Adam, rate: float) -> Totals | None:
        """Train on one batch. If the gradient is not finite, change nothing and return None."""
        totals = self.gradient(batch, step)
        if totals is not None:
            adam.step(rate, self._map)
        return totals

    def gradient(self, batch: Batch, step: int) -> Totals | None:
        """Leave the gradient of the batch's mean loss in `weights.grad`. None if it is not finite."""
        config = self.model.config
        pieces = cut_into_pieces(batch, self.piece_tokens, self.count)
        share = 1 / batch.target_tokens  # of the whole update: a mean of the pieces' means would be wrong

        def work(number: int) -> Totals:
            worker = number % self.count
            loss = self._loss(pieces[number], (config.seed, step, number))
            loss.smoothed.backward(share, into=self._views[worker])
            return _totals(loss)

        def add_buffers(block: slice) -> bool:
            total = self._buffers[0][block]
            for buffer in self._buffers[1:]:
                total += buffer[block]
            return bool(np.isfinite(total @ total))  # Adam squares it

        self._map(lambda buffer: buffer.fill(0), self._buffers)
        totals = add_totals(self._map(work, range(len(pieces))))
        finite = all(self._map(add_buffers, blocks(self._buffers[0])))
        return totals if finite and np.isfinite(totals.smoothed) else None

    def measure(self, batch: Batch) -> Totals:
        """The loss with no dropout and no gradient."""

        def work(piece: Batch) -> Totals:
            with no_grad():
                return _totals(self._loss(piece, None))

        return add_totals(self._map(work, cut_into_pieces(batch, self.piece_tokens, self.count)))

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
    return Totals(*map(sum, zip(*pieces, strict=True)))
