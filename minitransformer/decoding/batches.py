"""Many sentences through a search: sorted by length, in batches, on all cores."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from autograd import Array, no_grad
from minitransformer.model import Model
from minitransformer.model.symbols import OUR_SYMBOLS, Symbols
from minitransformer.system.device import CPU
from minitransformer.system.machine import core_count, keep_freed_memory, memory_bytes

Ids = tuple[int, ...]
Job = TypeVar("Job", bound=tuple[Any, ...])  # a sentence's ids, or those and more
T = TypeVar("T")

BATCH_SIZE = 128  # sentences
BATCH_POSITIONS = 32_000  # hypotheses times their length, which sets the size of the cache

_all_cores = threading.Lock()  # BLAS's threads are set for the whole process, so for one search at a time


def by_length(sentences: Iterable[Job], batch_size: int, positions: Callable[[Job], int]) -> list[list[Job]]:
    """The distinct sentences, in batches. `positions` says how much of the cache one may come to fill."""
    batches: list[list[Job]] = []
    for ids in sorted(set(sentences), key=lambda ids: (positions(ids), len(ids), ids)):
        if not batches or len(batches[-1]) >= min(batch_size, BATCH_POSITIONS // positions(ids)):
            batches.append([])
        batches[-1].append(ids)
    return batches


def padded(batch: list[Ids], symbols: Symbols = OUR_SYMBOLS) -> Array:
    """(B, S), with an end symbol after each sentence."""
    source = np.full((len(batch), max(map(len, batch)) + 1), symbols.pad)
    for row, ids in zip(source, batch, strict=True):
        row[: len(ids) + 1] = (*ids, symbols.end)
    return source


def search_all(
    model: Model,
    search: Callable[[list[Job]], list[T]],
    batches: list[list[Job]],
    threads: int | None,
    progress: bool,
) -> dict[Job, T]:
    """Each sentence's result. On a CPU, each thread takes whole batches, as in training."""

    def work(batch: list[Job]) -> dict[Job, T]:
        with no_grad():
            return dict(zip(batch, search(batch), strict=True))

    found: dict[Job, T] = {}
    total, hidden = sum(map(len, batches)), not progress or None
    with (
        tqdm(total=total, unit=" sentences", delay=2, leave=False, disable=hidden) as bar,
        ExitStack() as stack,
    ):
        # The longest first, so that no thread is left alone with one at the end.
        for results in _choose_map(model, len(batches), threads, stack)(work, batches[::-1]):
            found |= results
            bar.update(len(results))
    return found


def _choose_map(
    model: Model, batches: int, threads: int | None, stack: ExitStack
) -> Callable[..., Iterator[Any]]:
    if model.device != CPU or (batches < 2 and threads is None) or not _all_cores.acquire(blocking=False):
        return map
    stack.callback(_all_cores.release)
    keep_freed_memory()
    config, threads = model.config, threads or core_count()
    cache_bytes = 4 * BATCH_POSITIONS * config.depths[1] * config.heads * (config.d_k + config.d_v)
    workers = max(1, min(threads, batches, memory_bytes() // (4 * cache_bytes)))  # a step copies the cache
    stack.enter_context(threadpool_limits(threads // workers, "blas"))
    if workers == 1:
        return map
    pool = ThreadPoolExecutor(workers)
    stack.callback(pool.shutdown, cancel_futures=True)
    return pool.map
