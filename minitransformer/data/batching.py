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
    order, target_lengths = _by_length(split, rng.permutation(len(split)))
    tokens_before = np.zeros(len(order) + 1, np.int64)
    np.cumsum(target_lengths, out=tokens_before[1:])
    batch_tokens = min(batch_tokens, int(tokens_before[-1]))
    cuts = [0]
    while cuts[-1] < len(order):
        fits = np.searchsorted(tokens_before, tokens_before[cuts[-1]] + batch_tokens, side="right") - 1
        cuts.append(max(int(fits), cuts[-1] + 1))
    return [order[cuts[batch] : cuts[batch + 1]] for batch in rng.permutation(len(cuts) - 1)]


def _by_length(split: Split, shuffled: Array) -> tuple[Array, Array]:
    """The rows sorted by length, ties staying as shuffled. Also their target lengths."""
    source_lengths, target_lengths = split.source.lengths(), split.target.lengths()
    # The source's length rises for one target length and falls for the next, so neighbours stay alike.
    zigzag = np.where(target_lengths & 1, -source_lengths, source_lengths)
    # Sorting numbers is several times faster than argsort. So each holds (target length, zigzag, place).
    keys = ((target_lengths << 16) + zigzag + (1 << 15))[shuffled].astype(np.int64)
    keys <<= 32
    keys += np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    return shuffled[keys.astype(np.uint32)], keys >> 48


def gather(split: Split, rows: Array) -> Batch:
    if len(rows) == 0:
        return Batch(*np.zeros((2, 0, 0), np.int64))
    return Batch(split.source.padded(rows), split.target.padded(rows))


def batches(
    split: Split, batch_tokens: int, seed: int = 0, start: tuple[int, int] = (0, 0)
) -> Iterator[tuple[Batch, Position]]:
    """Batches without end, each with the position that follows it."""
    return ((batch, position) for batch, _, position in shares(split, batch_tokens, seed, start))


def shares(
    split: Split, batch_tokens: int, seed: int, start: tuple[int, int], rank: int = 0, ranks: int = 1
) -> Iterator[tuple[Batch, int, Position]]:
    """One rank's share of each batch, the whole batch's target tokens, and the position that follows.

    All ranks make the same plan, so their number changes no batch. A share may be empty.
    """
    first_epoch, skip = start
    offsets = split.target.offsets
    for epoch in itertools.count(first_epoch):
        plan = plan_epoch(split, batch_tokens, seed, epoch)
        for number, rows in enumerate(plan[skip:], skip + 1):
            tokens = int((offsets[rows + 1] - offsets[rows]).sum())
            yield gather(split, rows[rank::ranks]), tokens, Position(epoch, number)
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
    if len(batch.source) == 0:
        return []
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
