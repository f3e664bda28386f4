"""Batches of sentences of about one length (section 5.1), and the pieces into which a batch is cut."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from autograd import Array
from minitransformer.data.corpus import Split
from minitransformer.symbols import END, PAD


class Position(NamedTuple):
    """A place in the stream of batches. With the seed, it is all that resuming needs."""

    epoch: int = 0
    batch: int = 0


class Batch(NamedTuple):
    source: Array  # (B, S)
    target: Array  # (B, T)

    @property
    def target_tokens(self) -> int:
        return int(np.count_nonzero(self.target != PAD))


def plan_epoch(split: Split, batch_tokens: int, seed: int, epoch: int) -> list[Array]:
    """Every pair once: the rows of each batch. A batch has at most `batch_tokens`, or a single sentence."""
    rng = np.random.default_rng((seed, epoch))
    source_lengths, target_lengths = split.source.lengths(), split.target.lengths()
    # The source's length rises for one target length and falls for the next, so neighbours stay alike.
    zigzag = np.where(target_lengths % 2, -source_lengths, source_lengths)
    order = rng.permutation(len(split))
    order = order[np.lexsort((zigzag[order].astype(np.int16), target_lengths[order].astype(np.int16)))]

    tokens_before = np.concatenate([[0], np.cumsum(target_lengths[order], dtype=np.int64)])
    batch_tokens = min(batch_tokens, int(tokens_before[-1]))
    cuts = [0]
    while cuts[-1] < len(order):
        fits = np.searchsorted(tokens_before, tokens_before[cuts[-1]] + batch_tokens, side="right") - 1
        cuts.append(max(int(fits), cuts[-1] + 1))
    return [order[cuts[batch] : cuts[batch + 1]] for batch in rng.permutation(len(cuts) - 1)]


def gather(split: Split, rows: Array) -> Batch:
    return Batch(split.source.padded(rows), split.target.padded(rows))


def batches(
    split: Split, batch_tokens: int, seed: int = 0, start: tuple[int, int] = (0, 0)
) -> Iterator[tuple[Batch, Position]]:
    """Batches without end, each with the position that follows it."""
    first_epoch, skip = start
    for epoch in itertools.count(first_epoch):
        plan = plan_epoch(split, batch_tokens, seed, epoch)
        for number in range(skip, len(plan)):
            yield gather(split, plan[number]), Position(epoch, number + 1)
        skip = 0


def made_up_batch(vocab_size: int, tokens: int, length: int = 32, seed: int = 0) -> Batch:
    """For timing without data. As in real text, a few tokens are very common, and there is some padding."""
    rng = np.random.default_rng(seed)
    target_lengths = length - rng.integers(0, 2, tokens // (length - 1))
    target_lengths = target_lengths[np.cumsum(target_lengths) <= tokens]

    def side(lengths: Array) -> Array:
        ids = END + ((vocab_size - END) ** rng.random((len(lengths), length))).astype(np.int64)
        return np.where(np.arange(length) < lengths[:, None], ids, PAD)

    return Batch(side(length - rng.integers(0, 3, len(target_lengths))), side(target_lengths))


def cut_into_pieces(batch: Batch, piece_tokens: int, workers: int = 1) -> list[Batch]:
    """Pieces of equal work, as many for each worker. Each has at most `piece_tokens` a side, or one pair."""
    source_lengths, target_lengths = ((side != PAD).sum(1) for side in batch)
    work = np.cumsum(source_lengths + target_lengths)

    def cut(count: int) -> list[Batch]:
        cuts = np.searchsorted(work, work[-1] * np.arange(count + 1) / count, side="right")
        return [
            Batch(
                batch.source[start:stop, : source_lengths[start:stop].max()],
                batch.target[start:stop, : target_lengths[start:stop].max()],
            )
            for start, stop in itertools.pairwise(np.unique(cuts))
        ]

    def fits(piece: Batch) -> bool:
        return len(piece.source) == 1 or max(piece.source.size, piece.target.size) <= piece_tokens

    rounds = math.ceil(max(source_lengths.sum(), target_lengths.sum()) / (piece_tokens * workers))
    while not all(map(fits, pieces := cut(rounds * workers))):
        rounds += 1 + rounds // 8
    return pieces
