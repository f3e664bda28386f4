"""What the decoder remembers between the steps of decoding."""

from dataclasses import dataclass, field

from autograd import Array, Tensor

KeysAndValues = dict[str, tuple[Tensor, Tensor]]  # by sub-layer


@dataclass
class Cache:
    """The keys and values of each attention sub-layer, so that a step only computes its new token."""

    length: int = 0  # target positions decoded so far
    of_targets: KeysAndValues = field(default_factory=dict)  # a row for each hypothesis
    of_sources: KeysAndValues = field(default_factory=dict)  # a row for each sentence

    def select(self, targets: Array, sources: Array | None = None) -> "Cache":
        """The cache of these rows, as beam search drops some hypotheses and copies others."""
        of_sources = self.of_sources if sources is None else _rows(self.of_sources, sources)
        return Cache(self.length, _rows(self.of_targets, targets), dict(of_sources))


def _rows(cached: KeysAndValues, rows: Array) -> KeysAndValues:
    return {name: (Tensor(k.data[rows]), Tensor(v.data[rows])) for name, (k, v) in cached.items()}
