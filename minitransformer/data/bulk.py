"""Writing millions of training pairs. One thread reads and cleans, while another tokenises and writes."""

import itertools
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from autograd import Array
from minitransformer.data.cleaning import faults_in_lengths
from minitransformer.data.corpus import SIDES, SentenceWriter
from minitransformer.data.held_out import Pair
from minitransformer.data.prepare import fingerprint_of
from minitransformer.data.vocabulary import Vocabulary
from minitransformer.data.word_cache import WordCache, gather
from minitransformer.symbols import END

BLOCK_PAIRS = 5000


class _ArrayWriter(SentenceWriter):
    def write_array(self, tokens: Array, counts: Array) -> None:
        """Sentences in a row, with their end symbols. `counts` says how many tokens each has."""
        stored = tokens.astype(self._dtype).tobytes()
        self._tokens.write(stored)
        self._offsets.write((self.token_count + counts.cumsum()).astype("<i8").tobytes())
        self.hash.update(stored)
        self.token_count += len(tokens)


def write_training_pairs(
    folder: Path, pairs: Iterable[Pair], vocabulary: Vocabulary, dropped: Counter[str]
) -> tuple[int, str]:
    """Those that pass the rules on length. Returns how many they are, and a hash of their tokens."""
    cache, count = WordCache(vocabulary), 0
    writers: list[_ArrayWriter] = []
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

    with ExitStack() as stack:
        for side in SIDES:
            paths = (folder / f"train.{side}.{kind}" for kind in ("tokens", "offsets"))
            token_file, offset_file = (stack.enter_context(path.open("wb")) for path in paths)
            writers.append(_ArrayWriter(token_file, offset_file, vocabulary))
        thread = stack.enter_context(ThreadPoolExecutor(1))
        sentences = itertools.chain.from_iterable(pairs)
        pending: list[Future[None]] = []
        while block := list(itertools.islice(sentences, 2 * BLOCK_PAIRS)):
            pending.append(thread.submit(write, block))
            if len(pending) > 2:
                pending.pop(0).result()
        for job in pending:
            job.result()
    dropped.update(too_long_or_uneven)
    return count, fingerprint_of(vocabulary, writers)
