"""The training loop (section 5), for any model, task and optimiser, on one core or on many GPUs."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from autograd import Array, Tensor
from minitransformer.training.optimiser import Optimiser
from minitransformer.training.progress import Totals
from minitransformer.training.workers import Sums, Workers


def training_loop(
    workers: Workers,  # the model and its task, with their threads or their GPU, and the other ranks
    optimiser: Optimiser,
    batches: Iterable[tuple[int, Any]],
    schedule: Callable[[int], float],
    after_step: Callable[[int, Totals | None], object],  # log, validate, save
) -> None:
    for step, batch in batches:
        totals = accumulate_gradients(workers, batch, step)
        if totals is not None:  # or else a number was not finite, and the weights stay
            optimiser.step(schedule(step))
            workers.weights.mark_changed()
        after_step(step, totals)


def accumulate_gradients(workers: Workers, batch: Any, step: int) -> Totals | None:
    """Leave the gradient of the mean loss in `weights.grad`. With several ranks, `batch` is a shard."""
    config, group, gradient, scale = (
        workers.model.config,
        workers.group,
        workers.weights.grad,
        workers.loss_scale,
    )
    count = workers.count_of(batch)  # of the whole update: a mean of means would be wrong

    def backward(number: int, micro_batch: Any, buffer: Mapping[Tensor, Array]) -> Sums:
        dropout_key = config.seed, step, number * group.size + group.rank
        loss, sums = workers.loss(micro_batch, dropout_key)
        loss.backward(scale.value or 1 / count, into=buffer)
        return sums

    sums = workers.add_gradients(backward, batch)  # the gradient of a sum is the sum of the gradients
    if scale.value:  # only fp16 has one
        gradient *= 1 / (scale.value * count)
    group.all_reduce(gradient)
    totals = workers.read(sums, count, gradient)
    finite = math.isfinite(totals.loss) and math.isfinite(totals.grad_norm)
    if scale.wants_retry(finite, math.isfinite(totals.loss)):
        return accumulate_gradients(workers, batch, step)
    if finite and 0 < config.clip_norm < totals.grad_norm:
        gradient *= config.clip_norm / totals.grad_norm
    return totals if finite else None
