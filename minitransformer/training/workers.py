"""Take a batch through the model in micro-batches: on all cores, or in turn on a GPU.

NumPy uses several cores only for matrix products. So each thread takes whole micro-batches, with a gradient
buffer of its own. The buffers are added in a fixed order, so the same threads give the same bits.
"""

import logging
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from autograd import Array, Tensor, no_grad, to_host
from minitransformer.data.batching import arrays_of
from minitransformer.model import Model
from minitransformer.model.forward_pass import added_losses
from minitransformer.ops.dropout import Key
from minitransformer.system.device import CPU
from minitransformer.system.errors import UserError
from minitransformer.system.machine import keep_freed_memory
from minitransformer.system.signals import interruptible_map
from minitransformer.training import memory
from minitransformer.training.loss_scale import LossScale
from minitransformer.training.optimiser import blocks
from minitransformer.training.parallel.group import ALONE, ProcessGroup
from minitransformer.training.progress import Progress, Totals
from minitransformer.training.task import Task

log = logging.getLogger(__name__)

Sums = dict[str, Any]  # of a micro-batch. They stay on the device until the whole batch is done
Work = Callable[[int, Any, Mapping[Tensor, Array]], Sums]  # of a micro-batch's number, itself and a buffer


class Abandoned(Exception):
    """Work was dropped half done, because `Workers.cancel` was set. The weights have not changed."""


class Workers:
    """Use it in a `with` block. Threads that are not workers go to the matrix products."""

    def __init__(
        self,
        model: Model,
        threads: int = 1,
        most: int | None = None,
        group: ProcessGroup = ALONE,
        task: Task | None = None,
    ) -> None:
        self.task = task or Task(None, model.config)  # type: ignore[arg-type]
        self.model, self.weights, self.threads, self.group = model, model.weights, threads, group
        size, self._on_cpu = self.weights.data.size, model.device == CPU
        most = most or self.task.most_workers
        self.micro_batch_tokens = memory.micro_batch_tokens(model.config, size, model.device)
        self.count = (
            memory.choose_workers(model.config, size, min(threads, most or threads)) if self._on_cpu else 1
        )
        self.loss_scale = LossScale(
            Progress(), model.device.precision
        )  # a run replaces it with one that resumes
        self.cancel = threading.Event()
        self._buffers = [self.weights.grad, *(np.zeros_like(self.weights.grad) for _ in range(1, self.count))]
        self._views: list[dict[Tensor, Array]] = [
            dict(zip(self.weights.trained.values(), self.weights.views(buffer).values(), strict=True))
            for buffer in self._buffers
        ]
        self._map: Callable[..., Any] = map  # CuPy's choice of a card holds only in the thread that made it

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        if self._on_cpu:
            keep_freed_memory()
            self._stack.enter_context(threadpool_limits(self.threads // self.count, "blas"))
            self._map = partial(interruptible_map, self._stack.enter_context(ThreadPoolExecutor(self.count)))
            self.weights.for_each = self.for_each
        else:
            self._stack.enter_context(memory.room_left_on_card(self.model.device))
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel.set()
        self._stack.close()
        self._map = self.weights.for_each = map

    def for_each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Each worker takes every `count`-th item. The results come back worker by worker."""

        def share(worker: int) -> list[Any]:
            with np.errstate(all="ignore"):  # an overflow is found in the sum, and reported once
                return [function(item) for item in items[worker :: self.count]]

        return [result for results in self._map(share, range(self.count)) for result in results]

    def count_of(self, shard: Any) -> int:
        """What the task's loss is a mean over, on all ranks."""
        ours = int(self.task.count(shard)) if len(arrays_of(shard)[0]) else 0
        return max(1, sum(self.group.all_gather(ours)))

    def loss(self, micro_batch: Any, key: Key | None) -> tuple[Tensor, Sums]:
        """The task's loss and sums, with any terms that the model's layers add."""
        with added_losses() as terms:
            found = self.task.loss(self.model, micro_batch, key)
        loss, sums = found if isinstance(found, tuple) else (found, {})
        for name, value in ({"loss": loss} | sums | terms).items():
            if getattr(value, "shape", ()) or (name == "loss" and not isinstance(value, Tensor)):
                raise UserError(f"{name} must be one number for the whole batch: call the tensor's .sum()")
        for term in terms.values():
            loss = loss + term.astype(loss.dtype)
        sums = {"loss": loss} | sums | terms
        return loss, {name: x.data if isinstance(x, Tensor) else x for name, x in sums.items()}

    def add_gradients(self, backward: Work, batch: Any) -> list[Sums]:
        """Call `backward` on each micro-batch, and leave the sum of the buffers in `weights.grad`."""

        def add_buffers(block: slice) -> None:
            for buffer in self._buffers[1:]:
                self.weights.grad[block] += buffer[block]

        sums = self._run(backward, batch, self._buffers)
        self.for_each(add_buffers, blocks(self.weights.grad))
        return sums

    def measure(self, batch: Any) -> Totals:
        """The loss over all ranks, with no dropout and no gradient."""
        forward = no_grad()(lambda number, micro_batch, buffer: self.loss(micro_batch, None)[1])
        return self.read(self._run(forward, batch, []), self.count_of(batch), self.weights.grad[:1])

    def read(self, sums: list[Sums], count: int, gradient: Array) -> Totals:
        """The sums of all ranks, and the gradient's length, which is finite only if all is well.

        Python runs ahead of a GPU, and must wait for it to read a number. So an update does that only here.
        """
        xp, named = self.model.device.xp, [pair for part in sums for pair in part.items()]
        with np.errstate(all="ignore"), self.group.waiting_for("the GPUs"):
            square = gradient @ gradient if self._on_cpu else (gradient * gradient).sum()
            numbers = [square, *(xp.asarray(value).astype(square.dtype, copy=False) for _, value in named)]
            square, *values = to_host(xp.stack(numbers)).tolist()
        ours = sum((Totals({name: x}) for (name, _), x in zip(named, values, strict=True)), Totals())
        totals, squares = zip(*self.group.all_gather((ours, square)), strict=True)
        # The same on every rank, so that all decide alike.
        return sum(totals, Totals()) + Totals({}, count, math.sqrt(sum(squares) / len(squares)))

    def _run(self, work: Work, batch: Any, to_clear: list[Array]) -> list[Sums]:
        """All ranks then meet: if one rank was cancelled, all give up. That also finds a rank that hangs."""

        def one(number: int) -> Sums:
            if self.cancel.is_set():  # an update of base takes minutes, and a signal should not wait for it
                raise Abandoned
            return work(number, parts[number], self._views[number % self.count])

        sums = None
        with suppress(Abandoned):
            while sums is None:
                parts = self.task.micro_batches(batch, self.micro_batch_tokens, self.count)
                self.for_each(lambda buffer: buffer.fill(0), to_clear)
                with suppress(
                    *() if self._on_cpu else [MemoryError]
                ):  # the exception would keep the activations alive
                    sums = self.for_each(one, range(len(parts)))
                if sums is None:
                    self._make_smaller(parts)
        if any(self.group.all_gather(self.cancel.is_set())) or sums is None:
            raise Abandoned
        return sums

    def _make_smaller(self, parts: list[Any]) -> None:
        """The GPU has run out of memory. The other ranks need not know."""
        config = self.model.config
        self.model.device.xp.get_default_memory_pool().free_all_blocks()
        if not (sizes := [x.size for part in parts for x in arrays_of(part) if len(x) > 1]):
            raise UserError(
                "the GPU ran out of memory on a single sentence. Any checkpoint is intact: stop whatever "
                "else uses the card (see nvidia-smi) and --resume, or start with less than "
                f"layers={config.layers}, d_model={config.d_model} and d_ff={config.d_ff}"
            )
        self.micro_batch_tokens = max(sizes) // 2
        log.warning(
            f"the GPU ran out of memory, so the run goes on with piece_tokens={self.micro_batch_tokens}. "
            "Updates keep their size"
        )
