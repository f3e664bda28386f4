"""The key-value cache: what attention keeps between the steps of decoding, so that a step costs one token."""

from collections.abc import Callable, Sequence

from autograd import Array, Module, Tensor, array_module

SPARE = 8  # positions. A copy of the cache has room for at most this many more


class NoCache:
    """In training, a pass has every position at once, and keeps nothing."""

    length = 0  # the positions that earlier passes have taken

    def append(self, layer: Module, k: Tensor, v: Tensor) -> Sequence[Tensor]:
        """Given the keys and values of the new positions, those of all positions so far."""
        return k, v

    def once(self, layer: Module, compute: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        """The source's keys and values, which are the same at every step."""
        return compute()

    def advance(self, positions: int) -> None:
        """After the last layer of a pass."""


class Cache(NoCache):
    """Each array is (rows, key heads, room, d), and is written in place. No gradient flows through it."""

    def __init__(self) -> None:
        self.of_targets: dict[Module, list[Array]] = {}  # a row for each hypothesis
        self.of_sources: dict[Module, Sequence[Tensor]] = {}  # a row for each sentence

    def append(self, layer: Module, k: Tensor, v: Tensor) -> Sequence[Tensor]:
        start, stop = self.length, self.length + k.shape[2]
        kept = self.of_targets.get(layer) or [k.data[:, :, :0], v.data[:, :, :0]]
        if stop > kept[0].shape[2]:  # doubling keeps all the copying in proportion to the length
            kept = self.of_targets[layer] = [_with_room(x[:, :, :start], start + stop) for x in kept]
        for array, new in zip(kept, (k, v), strict=True):
            array[:, :, start:stop] = new.data
        return [Tensor(array[:, :, :stop]) for array in kept]

    def once(self, layer: Module, compute: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        if layer not in self.of_sources:
            self.of_sources[layer] = compute()
        return self.of_sources[layer]

    def advance(self, positions: int) -> None:
        self.length += positions

    def select(self, targets: Array, sources: Array | None = None) -> "Cache":
        """A copy of these rows, as beam search drops some hypotheses and repeats others."""
        copy, room = Cache(), SPARE * (self.length // SPARE + 1)
        copy.length = self.length
        for layer, kept in self.of_targets.items():
            copy.of_targets[layer] = [x[targets, :, :room] for x in kept]
        for layer, both in self.of_sources.items():
            copy.of_sources[layer] = both if sources is None else [Tensor(x.data[sources]) for x in both]
        return copy


def _with_room(x: Array, positions: int) -> Array:
    rows, heads, length, width = x.shape
    larger = array_module(x).empty((rows, heads, max(positions, SPARE), width), x.dtype)
    larger[:, :, :length] = x
    return larger
