"""What the decoder remembers between the steps of decoding."""

from dataclasses import dataclass, field

from autograd import Array, Tensor


@dataclass
class Cache:
    """The keys and values of each attention sub-layer, so that a step only computes its new token."""

    length: int = 0  # target positions decoded so far
    keys_and_values: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def __getitem__(self, rows: Array) -> "Cache":
        """The cache of these rows of the batch, as beam search drops some hypotheses and copies others."""
        return Cache(self.length, {name: (k[rows], v[rows]) for name, (k, v) in self.keys_and_values.items()})
