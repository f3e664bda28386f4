"""One update on a GPU.

Python queues work and runs ahead of the card. Reading a number back makes it wait for the queue to empty,
so that happens once an update, for the losses and the gradient's check together.
"""

import logging
import math
import threading
from collections.abc import Callable
from typing import Self

from autograd import Array, array_module, no_grad
from minitransformer.data.batching import Batch, micro_batches
from minitransformer.model import Config, Transformer
from minitransformer.system.errors import UserError
from minitransformer.training.adam import Adam
from minitransformer.training.checkpoints import Progress
from minitransformer.training.memory import piece_tokens_on_gpu
from minitransformer.training.parallel.group import ALONE, ProcessGroup
from minitransformer.training.workers import Abandoned, Totals, piece_key, unless_abandoned

log = logging.getLogger(__name__)

# fp16 loses gradients under 6e-8 and overflows at 65,504. So each token's loss is multiplied by a scale,
# which halves at an overflow and doubles after a calm spell. Powers of 2 change no digit.
FIRST_SCALE, LEAST_SCALE, MOST_SCALE = 2.0**8, 2.0**-8, 2.0**14
CALM_UPDATES = 1000

SPARE_BYTES = 1 << 29


class GpuWorker:
    """Stands in for `Workers`. The loss scale is kept in `progress`, so that it resumes."""

    def __init__(
        self, model: Transformer, progress: Progress | None = None, team: ProcessGroup = ALONE
    ) -> None:
        self.model, self.progress, self.team = model, progress or Progress(), team
        self.xp = array_module(model.weights.data)
        self.cancel = threading.Event()
        self.piece_tokens = piece_tokens_on_gpu(model.config, model.device)
        self.scaled = model.device.precision == "fp16"
        if self.scaled and not self.progress.loss_scale:
            self.progress.loss_scale = FIRST_SCALE

    def __enter__(self) -> Self:
        # CuPy keeps freed arrays until the card is full. cuBLAS and the driver would then fail, not retry.
        pool, (free, _) = self.xp.get_default_memory_pool(), self.xp.cuda.Device().mem_info
        self._users_limit = pool.get_limit()
        pool.set_limit(size=self._users_limit or pool.total_bytes() + max(free - SPARE_BYTES, free // 2))
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel.set()
        self.xp.get_default_memory_pool().set_limit(size=self._users_limit)

    def update(self, batch: Batch, step: int, adam: Adam, rate: float, tokens: int = 0) -> Totals | None:
        """Train on one batch. If the gradient is not finite, change nothing and return None."""
        totals = self.gradient(batch, step, tokens)
        if totals is not None:
            adam.step(rate)
        return totals

    def gradient(self, batch: Batch, step: int, tokens: int = 0) -> Totals | None:
        """Leave the gradient of the batch's mean loss in `weights.grad`. None if it is not finite."""
        scale = self.progress.loss_scale if self.scaled else 1.0
        tokens = tokens or batch.target_tokens
        grad = self.model.weights.grad

        def work(pieces: list[Batch]) -> list[Array]:
            grad.fill(0)
            return self._losses(pieces, step, scale)

        while True:
            losses = self._in_pieces(batch, work)
            grad *= 1 / (scale * tokens)
            self.team.sum(grad)
            smoothed, unsmoothed, square = self._read_sums([*losses, (grad * grad).sum()])  # Adam squares it
            if not math.isfinite(smoothed):
                return None
            if math.isfinite(square):
                self._settle_on(scale)
                return Totals(smoothed, unsmoothed, tokens)
            if not self.scaled or scale <= LEAST_SCALE:
                return None
            scale /= 2  # and the same batch again, so that no update is lost

    def measure(self, batch: Batch) -> Totals:
        """The loss with no dropout and no gradient."""
        with no_grad():
            smoothed, unsmoothed = self._read_sums(self._in_pieces(batch, self._losses))
        return Totals(smoothed, unsmoothed, sum(self.team.share(batch.target_tokens)))

    def _read_sums(self, numbers: list[Array]) -> list[float]:
        """The one read-back. Each number is summed over the ranks, so that all decide alike."""
        with self.team.waiting_for("the GPUs"):
            ours = self.xp.stack(numbers).get().tolist()
        return [sum(column) for column in zip(*self.team.share(ours), strict=True)]

    def _losses(self, pieces: list[Batch], step: int | None = None, scale: float = 1.0) -> list[Array]:
        """The two sums, still on the GPU. With a step, each piece also goes backward."""
        smoothed = unsmoothed = self.xp.zeros((), "float32")  # a rank may have no sentences
        for number, piece in enumerate(pieces):
            if self.cancel.is_set():
                raise Abandoned
            key = None if step is None else piece_key(self.model.config, step, number, self.team)
            loss = self.model.loss(*piece, key=key)
            if step is not None:
                loss.smoothed.backward(scale)
            smoothed, unsmoothed = smoothed + loss.smoothed.data, unsmoothed + loss.unsmoothed
        return [smoothed, unsmoothed]

    def _in_pieces(self, batch: Batch, work: Callable[[list[Batch]], list[Array]]) -> list[Array]:
        return unless_abandoned(self.team, self.cancel, lambda: self._within_memory(batch, work))

    def _within_memory(self, batch: Batch, work: Callable[[list[Batch]], list[Array]]) -> list[Array]:
        """If memory runs out, start again with smaller pieces. The other ranks need not know."""
        while True:
            pieces = micro_batches(batch, self.piece_tokens)
            try:
                return work(pieces)
            except MemoryError:
                pass  # the exception holds the activations, so go on only when it is gone
            self.xp.get_default_memory_pool().free_all_blocks()
            if len(pieces) == len(batch.source):
                raise UserError(_too_large(self.model.config))
            self.piece_tokens = (
                max(side.size for piece in pieces if len(piece.source) > 1 for side in piece) // 2
            )
            log.warning(
                f"the GPU ran out of memory, so the run goes on with piece_tokens={self.piece_tokens}. "
                "Updates keep their size"
            )

    def _settle_on(self, scale: float) -> None:
        if self.scaled:
            progress = self.progress
            progress.calm_updates = progress.calm_updates + 1 if scale == progress.loss_scale else 0
            if progress.calm_updates >= CALM_UPDATES:
                scale, progress.calm_updates = min(2 * scale, MOST_SCALE), 0
            progress.loss_scale = scale


def _too_large(config: Config) -> str:
    return (
        "the GPU ran out of memory on a single sentence. Any checkpoint is intact: stop whatever else uses "
        f"the card (see nvidia-smi) and --resume, or start with less than layers={config.layers}, "
        f"d_model={config.d_model} and d_ff={config.d_ff}"
    )
