"""The sub-layers from which both stacks are built (sections 3.1 to 3.3)."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from autograd import Array, Tensor, concatenate
from minitransformer import ops
from minitransformer.model.cache import Cache
from minitransformer.model.config import Config
from minitransformer.model.weights import Weights
from minitransformer.ops.dropout import Key


@dataclass
class Pass:
    """What belongs to one forward pass. The model itself has no state, so threads can share it."""

    key: Key | None = None  # turns dropout on
    cache: Cache | None = None
    attention: dict[str, Array] | None = None  # if given, filled with each sub-layer's weights
    sites: itertools.count[int] = field(default_factory=itertools.count, repr=False)

    def next_key(self) -> Key | None:
        """Another key for each place that uses dropout."""
        return None if self.key is None else (*self.key, next(self.sites))


class Sublayer:
    """A function with dropout, a residual connection and layer norm around it."""

    def __init__(self, name: str, config: Config, weights: Weights) -> None:
        self.name, self.config, self.weights = name, config, weights

    def weight(self, name: str) -> Tensor:
        return self.weights[f"{self.name}.{name}"]

    def before(self, x: Tensor) -> Tensor:
        if self.config.norm == "pre":
            return ops.layer_norm(x, self.weight("gain"), self.weight("bias"))
        return x

    def after(self, x: Tensor, update: Tensor, run: Pass) -> Tensor:
        rate, key = self.config.dropout, run.next_key()
        if self.config.norm == "pre":
            return x + ops.dropout(update, rate, key)
        return ops.add_and_norm(x, update, self.weight("gain"), self.weight("bias"), rate, key)


class FeedForward(Sublayer):
    def __call__(self, x: Tensor, run: Pass) -> Tensor:
        update = ops.feed_forward(self.before(x), *map(self.weight, ("w1", "b1", "w2", "b2")))
        return self.after(x, update, run)


class MultiHeadAttention(Sublayer):
    """Attention over `memory` if there is one, and otherwise over x itself (section 3.2.2)."""

    def __call__(self, x: Tensor, mask: Array | None, run: Pass, memory: Tensor | None = None) -> Tensor:
        if memory is not None and len(x) > len(memory):
            # In beam search, several rows translate one source. To its keys, they are just more queries.
            return self(x.reshape(len(memory), -1, x.shape[-1]), mask, run, memory).reshape(x.shape)
        inner = self.before(x)  # (B, T, D)
        q = self.heads(inner, "w_q")  # (B, H, T, d_k)
        k, v = self.keys_and_values(inner, memory, run.cache)  # (B, H, S, d_k), (B, H, S, d_v)
        y, weights = ops.attention(q, k, v, mask, self.config.attention_dropout, run.next_key())
        if run.attention is not None:
            run.attention[self.name] = weights  # (B, H, T, S)
        return self.after(x, ops.from_heads(y, self.weight("w_o")), run)  # (B, T, D)

    def heads(self, x: Tensor, matrix: str) -> Tensor:
        return ops.to_heads(x, self.weight(matrix), self.config.heads)  # (B, H, T, d)

    def keys_and_values(self, x: Tensor, memory: Tensor | None, cache: Cache | None) -> tuple[Tensor, Tensor]:
        known = {} if cache is None else cache.of_targets if memory is None else cache.of_sources
        cached = known.get(self.name)
        if cached and memory is not None:
            return cached  # the source does not change from step to step
        k, v = (self.heads(x if memory is None else memory, matrix) for matrix in ("w_k", "w_v"))
        if cached:
            k, v = concatenate([cached[0], k], axis=2), concatenate([cached[1], v], axis=2)
        known[self.name] = k, v
        return k, v
