"""The validation and test pairs: setting them aside, and finding them in the training pairs."""

import hashlib
import heapq
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

log = logging.getLogger(__name__)

Pair = tuple[str, str]

MOST_SET_ASIDE = 1000  # pairs for one split
SHARE_SET_ASIDE = 0.05


def _lot(source: str) -> int:
    """A random number that all translations of one sentence share, whatever its case and its last mark."""
    spelling = source.casefold().rstrip(".!?… ")
    return int.from_bytes(hashlib.blake2b(spelling.encode(), digest_size=8).digest())


class HeldOut:
    """Show it every training pair (`consider`), let it `choose`, then take its pairs out (`remove_from`).

    The sources with the highest lots are set aside, so the choice does not depend on the file's order,
    and no other translation of a held-out sentence stays in training.
    """

    def __init__(self, to_set_aside: Sequence[str]) -> None:
        self.to_set_aside = to_set_aside
        self.pairs: dict[str, list[Pair]] = {split: [] for split in to_set_aside}
        self._total = 0
        self._highest: list[int] = []  # a heap
        self._counts: Counter[int] = Counter()  # pairs for each lot in the heap
        self._chosen: dict[int, str] = {}
        self._also_in_training: set[Pair] = set()

    def consider(self, pair: Pair) -> None:
        if not self.to_set_aside:
            return
        self._total += 1
        lot = _lot(pair[0])
        if lot not in self._counts:
            heapq.heappush(self._highest, lot)
        self._counts[lot] += 1
        if len(self._highest) > MOST_SET_ASIDE * len(self.to_set_aside):
            del self._counts[heapq.heappop(self._highest)]

    def choose(self) -> None:
        lots = sorted(self._highest)
        for split in self.to_set_aside:
            room = min(MOST_SET_ASIDE, int(self._total * SHARE_SET_ASIDE))
            while lots and room:
                lot = lots.pop()
                if self._counts[lot] <= room:
                    self._chosen[lot] = split
                    room -= self._counts[lot]

    def split_of(self, pair: Pair) -> str | None:
        return self._chosen.get(_lot(pair[0])) if self._chosen else None

    def remove_from(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        given = {pair for kept in self.pairs.values() for pair in kept}
        for pair in pairs:
            if split := self.split_of(pair):
                self.pairs[split].append(pair)
                continue
            if pair in given:
                self._also_in_training.add(pair)
            yield pair

    def report(self) -> None:
        for split, kept in self.pairs.items():
            if not kept:
                log.warning(
                    f"there are too few different pairs to set any aside, so there is no {split} split"
                )
            elif split in self.to_set_aside:
                log.info(f"set aside {len(kept)} of the training pairs as the {split} split")
            elif overlap := sum(pair in self._also_in_training for pair in kept):
                log.warning(
                    f"{overlap} of {len(kept)} {split} pairs also occur in training, "
                    "so scores on them will be too good"
                )
