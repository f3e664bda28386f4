"""The Transformer (section 3).

Shapes: B batch, S source length, T target length, D width, H heads, V vocabulary.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from autograd import Array, Module, Tensor, no_grad, to_host
from autograd.arrays import widen
from minitransformer import ops
from minitransformer.model import layers
from minitransformer.model.base import PAD, START, Loss, Model
from minitransformer.model.cache import Cache, DecoderState
from minitransformer.model.layers import Pass, Stack
from minitransformer.model.positions import sinusoids
from minitransformer.model.weights import Init
from minitransformer.ops.dropout import Key
from minitransformer.system.errors import UserError


class Transformer(Model):
    """The encoder and the decoder. A subclass changes a part by naming another class for it."""

    self_attention: type[Module] = layers.MultiHeadAttention
    cross_attention: type[Module] = layers.MultiHeadAttention
    feed_forward: type[Module] = layers.FeedForward
    norm: type[Module] = layers.LayerNorm
    encoder_layer: type[Module] = layers.EncoderLayer
    decoder_layer: type[Module] = layers.DecoderLayer

    def build(self, config: Any, init: Init) -> None:
        self.embedding = init.normal(config.vocab_size, config.d_model, std=config.d_model**-0.5)
        if config.positions == "learned":
            self.positions = init.normal(config.max_positions, config.d_model, std=0.5**0.5)  # as a sinusoid
        self.encoder = Stack(self.encoder_layer, config.depths[0], self, config, init)
        self.decoder = Stack(self.decoder_layer, config.depths[1], self, config, init)

    def embed(self, ids: Array, start: int, run: Pass) -> Tensor:
        """(B, T, D), for tokens whose first is at position `start` (section 3.4)."""
        self._check_ids(ids)
        x = ops.embedding(self.embedding, ids, math.sqrt(self.config.d_model))
        return ops.dropout(self.add_positions(x, start), self.config.dropout, run.next_key())

    def add_positions(self, x: Tensor, start: int) -> Tensor:
        """Section 3.5."""
        config, stop = self.config, start + x.shape[1]
        if config.positions == "sinusoidal":
            return x + sinusoids(stop, config.d_model)[start:]
        if stop > config.max_positions:
            raise UserError(f"{stop} tokens are more than max_positions={config.max_positions}: raise it")
        return x + self.positions[start:stop]

    def encode(self, source: Array, run: Pass) -> Tensor:
        """The memory (B, S, D) of source ids (B, S)."""
        return self.encoder(self.embed(source, 0, run), run, self._padding_mask(source))

    def decode(self, inputs: Array, memory: Tensor, source: Array, run: Pass) -> Tensor:
        """The decoder's output (B, T, D). With a cache, `inputs` holds only the tokens that are new.

        `inputs` may have several rows for each source, one after another.
        """
        start = run.cache.length if run.cache else 0
        stop = start + inputs.shape[1]
        # Padding comes last, so hiding the future also hides it from every real token.
        causal_mask = self.on_device(np.arange(stop) <= np.arange(start, stop)[:, None])  # (T, start + T)
        x = self.decoder(self.embed(inputs, start, run), run, causal_mask, memory, self._padding_mask(source))
        if run.cache:
            run.cache.length = stop
        return x

    def output_table(self) -> Tensor:
        """The embedding matrix serves for the output too (section 3.4)."""
        return self.embedding

    def project(self, x: Tensor) -> Tensor:
        """Logits (..., V)."""
        return ops.output_logits(x, self.output_table())

    def logits(self, source: Array, target: Array, key: Key | None = None) -> Tensor:
        return self.project(self._teacher_forced(source, target, Pass(key)))

    def loss(self, source: Array, target: Array, key: Key | None = None) -> Loss:
        """The projection and the loss are one op, unless a subclass has its own way to the logits."""
        if self._has_own("project") or self._has_own("logits"):
            return super().loss(source, target, key)
        return self.loss_from(self._teacher_forced(source, target, Pass(key)), self.output_table(), target)

    def first_state(self, source: Array, cached: bool = True) -> DecoderState:
        memory, slots = self.encode(source, Pass()), np.arange(len(source))
        return DecoderState(source, memory, source[:, :0], slots, Cache() if cached else None)

    def step(self, state: DecoderState, last_tokens: Array) -> tuple[Array, DecoderState]:
        inputs = np.column_stack([state.inputs, np.full(len(state.inputs), PAD)])
        inputs[state.slots, -1] = last_tokens
        unseen = inputs[:, -1:] if state.cache else inputs  # with no cache, the decoder starts again
        x = self.decode(unseen, state.memory, state.source, Pass(cache=state.cache)).data
        return self.project(Tensor(x[self.on_device(state.slots), -1])).data, replace(state, inputs=inputs)

    def attention_weights(self, source: Array, target: Array) -> dict[str, Array]:
        found: dict[Module, Array] = {}
        with no_grad():
            self._teacher_forced(source, target, Pass(attention=found))
        return {
            f"{stack}.{number}.{name}": to_host(widen(Tensor(found[sublayer.function]).data))
            for stack in ("encoder", "decoder")
            for number, layer in enumerate(getattr(self, stack).layers)
            for name, sublayer in vars(layer).items()
            if found.get(getattr(sublayer, "function", self)) is not None
        }

    def _teacher_forced(self, source: Array, target: Array, run: Pass) -> Tensor:
        """Decode with the true target, moved one place to the right, as the input (section 3.1)."""
        self._check_ids(target)
        inputs = np.concatenate([np.full_like(target[:, :1], START), target[:, :-1]], axis=1)
        return self.decode(inputs, self.encode(source, run), source, run)

    def _padding_mask(self, source: Array) -> Array | None:
        real = source != PAD
        return None if real.all() else self.on_device(real[:, None, None, :])  # (B, 1, 1, S)

    def _check_ids(self, ids: Array) -> None:
        size = self.config.vocab_size
        if not (
            isinstance(ids, np.ndarray) and ids.ndim == 2 and ids.size and 0 <= ids.min() <= ids.max() < size
        ):
            raise UserError(f"token ids must be a NumPy array (batch, length) of 0 to {size - 1}")

    def _has_own(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Transformer, method)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Transformer.__annotations__ and "encoder" in vars(self):
            raise UserError(f"the layers are built already, so {name} is too late: make it a class attribute")
        super().__setattr__(name, value)

    def __init_subclass__(cls) -> None:
        """A part under a wrong name would be ignored, and would seem to make no difference."""
        super().__init_subclass__()
        parts = Transformer.__annotations__
        for name, value in vars(cls).items():
            is_stray = isinstance(value, type) and issubclass(value, Module) and name not in parts
            if is_stray and all(getattr(cls, part) is getattr(Transformer, part) for part in _BUILDERS):
                raise UserError(f"{cls.__name__}.{name} is no part of the model: use {', '.join(parts)}")


_BUILDERS = "__init__", "build", "encoder_layer", "decoder_layer"  # which may use parts of their own
