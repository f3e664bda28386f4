"""`use`, from which the project takes its parts. As it stands here, every one is the library's."""

import itertools
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from autograd import Array, Module, Parameter, Tensor
from marking.parts import Wrong
from minitransformer import Adam, Config, Transformer, ops
from minitransformer.data.symbols import PAD
from minitransformer.decoding import beam_search
from minitransformer.model import Pass
from minitransformer.model.fused import cross_entropy_of_rows
from minitransformer.model.positions import sinusoids
from minitransformer.ops.adam import adam_update
from minitransformer.ops.dropout import Key
from minitransformer.training import learning_rate


class Branch(dict[str, Any]):
    """The weights of one of the library's modules. A borrowed milestone runs that module."""

    def __init__(self, module: Any, weights: dict[str, Any]) -> None:
        super().__init__(weights)
        self.module = module


class SharedKeys(Pass):
    """A borrowed layer takes its dropout keys where `use.dropout` does, so in marking their masks agree."""

    def __init__(self, keys: Iterator[Key | None]) -> None:
        super().__init__()
        self._keys = keys

    def next_key(self) -> Key | None:
        return next(self._keys)


class Routed(Transformer):
    """The library's model, but with the toolbox's two stacks, whoever wrote them."""

    use: "Toolbox"

    def encode(self, source: Array, run: Pass) -> Tensor:
        return self.use.encode(self.use.w, source)

    def decode(self, inputs: Array, memory: Tensor, source: Array, run: Pass) -> Tensor:
        return self.use.decode(self.use.w, inputs, memory, source)


class Toolbox:
    def __init__(self, config: Config, dtype: Any = np.float32) -> None:
        self.heads, self.d_model, self.warmup = config.heads, config.d_model, config.warmup
        self._config, self._model = config, Routed(config, dtype=dtype)
        self._model.use = self
        self._adam: Adam | None = None
        self.marking = ""  # the milestone that is being marked
        self.keys: Iterator[Key | None] = ((config.seed, number) for number in itertools.count())
        self.w: dict[str, Any] = {"embedding": self._model.embedding}
        for stack in "encoder", "decoder":
            self.w[stack] = [
                Branch(
                    layer, {name: Branch(f.function, f.named_parameters()) for name, f in vars(layer).items()}
                )
                for layer in getattr(self._model, stack).layers
            ]

    @classmethod
    def for_marking(cls, milestone: str, sizes: dict[str, int], training: bool = True) -> "Toolbox":
        def withheld(*arguments: Any) -> None:
            raise Wrong(f"use.{milestone} is the very part that is yours to write here")

        config = Config.preset("toy", vocab_size=6, d_model=4, d_ff=3, dropout=0.25, warmup=9, **sizes)
        use = cls(config, np.float64)
        weights = use._model.weights.data
        weights += np.random.default_rng(config.seed).normal(0, 0.3, weights.size)  # no gain is 1
        use.keys = itertools.repeat((config.seed,) if training else None)  # so the order of calls is free
        use.marking = milestone
        setattr(use, milestone, withheld)
        return use

    def first_moments(self) -> dict[Parameter, tuple[Array, Array]]:
        holder = Module()
        vars(holder).update(self.w)  # an experiment may have added weights
        return {w: (np.zeros_like(w.data), np.zeros_like(w.data)) for w in holder.named_parameters().values()}

    def gradient_norm(self) -> float:
        return float(np.linalg.norm(self._model.weights.grad))

    # The parts from the weekly exercises.

    def linear(self, x: Tensor, matrix: Tensor) -> Tensor:
        return ops.linear(x, matrix)

    def attention(self, q: Tensor, k: Tensor, v: Tensor, mask: Array) -> Tensor:
        return ops.attention_output(q, k, v, mask, 0.0, None)

    def embedding(self, table: Tensor, ids: Array, scale: float) -> Tensor:
        return ops.embedding(table, ids, scale)

    def layer_norm(self, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return ops.layer_norm(x, gain, bias)

    def feed_forward(self, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
        return ops.feed_forward(x, w1, b1, w2, b2)

    def dropout(self, x: Tensor) -> Tensor:
        return ops.dropout(x, self._config.dropout, next(self.keys))

    def loss(self, x: Tensor, table: Tensor, target: Array) -> Tensor:
        real = np.flatnonzero(target != PAD)
        summed, _ = cross_entropy_of_rows(x, table, target, real, self._config.label_smoothing, summed=True)
        return summed / len(real)

    def causal_mask(self, length: int) -> Array:
        return np.tri(length, dtype=bool)

    def padding_mask(self, ids: Array) -> Array:
        return np.expand_dims(ids != PAD, (1, 2))

    def positional_encoding(self, length: int, width: int) -> Array:
        return sinusoids(length, width)

    def learning_rate(self, step: int, d_model: int, warmup: int) -> float:
        return learning_rate(step, d_model, warmup)

    def adam_step(self, w: Array, g: Array, m: Array, v: Array, t: int, rate: float) -> tuple[Array, ...]:
        w, m, v = w.copy(), m.copy(), v.copy()
        adam_update.raw(w, g, m, v, float(rate), t, 0.9, 0.98, 1e-9)
        return w, m, v

    def beam(self, predict: Callable[[list[int]], Array], limit: int, width: int, alpha: float) -> Any:
        def step(rows: Array, last: Array) -> tuple[Array, Array]:
            rows = np.column_stack([rows, last])
            return np.array([predict(row[1:]) for row in rows.tolist()]), rows

        return beam_search(step, np.zeros((1, 0), int), [limit], width, alpha)[0][0]

    # The milestones.

    def attend(self, w: Branch, x: Tensor, memory: Tensor, mask: Array) -> Tensor:
        return w.module(x, Pass(), mask, memory)

    def encoder_layer(self, w: Branch, x: Tensor, source_mask: Array) -> Tensor:
        return w.module(x, SharedKeys(self.keys), source_mask)

    def decoder_layer(self, w: Branch, x: Tensor, memory: Tensor, source_mask: Array) -> Tensor:
        return w.module(x, SharedKeys(self.keys), self.causal_mask(x.shape[1]), memory, source_mask)

    def encode(self, w: Any, source: Array) -> Tensor:
        x = self._model.embed(source, 0, SharedKeys(self.keys))
        return reduce(lambda x, one: self.encoder_layer(one, x, self.padding_mask(source)), w["encoder"], x)

    def decode(self, w: Any, inputs: Array, memory: Tensor, source: Array) -> Tensor:
        x, mask = self._model.embed(inputs, 0, SharedKeys(self.keys)), self.padding_mask(source)
        return reduce(lambda x, one: self.decoder_layer(one, x, memory, mask), w["decoder"], x)

    def train_step(self, w: Any, moments: Any, source: Array, target: Array, step: int) -> float:
        self._adam = self._adam or Adam(list(moments))
        self._adam.zero_grad()
        summed = self._model.loss(source, target)
        (summed.smoothed / summed.tokens).backward()
        self._adam.step(self.learning_rate(step, self.d_model, self.warmup))
        return summed.smoothed.item() / summed.tokens

    def translate(self, w: Any, source: Array, limit: int, width: int) -> list[int]:
        def log_p(written: list[int]) -> Array:
            z = self._model.logits(source, np.array([[*written, PAD]])).data[0, -1]
            return z - ops.log_sum_exp.raw(z)[0]

        return self.beam(log_p, limit, width, alpha=0.6)[0]

    def plain_loss(self, source: Array, target: Array) -> tuple[float, int]:
        """Summed and unsmoothed, so that an experiment on the loss can be compared too."""
        _, unsmoothed, tokens = self._model.loss(source, target)
        return float(unsmoothed), tokens
