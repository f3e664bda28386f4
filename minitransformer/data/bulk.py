"""Writing millions of training pairs. One thread reads and cleans, while another tokenises and writes."""

import itertools
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from minitransformer.data.cleaning import faults_in_lengths
from minitransformer.data.corpus import split_writers
from minitransformer.data.held_out import Pair
from minitransformer.data.symbols import END
from minitransformer.data.vocabulary import Vocabulary
from minitransformer.data.word_cache import WordCache, gather

BLOCK_PAIRS = 5000


def write_training_pairs(
    folder: Path, pairs: Iterable[Pair], vocabulary: Vocabulary, dropped: Counter[str]
) -> int:
    """Those that pass the rules on length. Returns how many they are."""
    cache, count = WordCache(vocabulary), 0
    too_long_or_uneven: Counter[str] = Counter()  # not `dropped`, to which the other thread adds

    def write(sentences: list[str]) -> None:
        nonlocal count
        tokens = cache.encode(sentences)
        stops = np.flatnonzero(tokens == END).reshape(-1, 2) + 1  # (pairs, sides)
        counts = np.diff(stops.ravel(), prepend=0).reshape(-1, 2)
        kept = np.ones(len(counts), bool)
        for fault, fits in faults_in_lengths(counts - 1).items():
            too_long_or_uneven[fault] += int((fits & kept).sum())
            kept &= ~fits
        for writer, starts, sizes in zip(writers, (stops - counts)[kept].T, counts[kept].T, strict=True):
            writer.write_array(gather(tokens, starts, sizes), sizes)
        count += int(kept.sum())

    with split_writers(folder, "train", vocabulary) as writers, ThreadPoolExecutor(1) as thread:
        sentences = itertools.chain.from_iterable(pairs)
        pending: list[Future[None]] = []
        while block := list(itertools.islice(sentences, 2 * BLOCK_PAIRS)):
            pending.append(thread.submit(write, block))
            if len(pending) > 2:
                pending.pop(0).result()
        for job in pending:
            job.result()
    dropped.update(too_long_or_uneven)
    return count
