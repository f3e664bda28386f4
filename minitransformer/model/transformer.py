"""The Transformer (section 3).

Shapes: B batch, S source length, T target length, D width, H heads, V vocabulary.
Token ids are NumPy integer arrays, padded on the right with PAD. They stay on the host, even for a GPU.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from autograd import Array, Tensor, no_grad, to_host
from autograd.arrays import widen
from minitransformer import ops
from minitransformer.data.symbols import PAD, START
from minitransformer.model.config import Config
from minitransformer.model.devices import Device, open_device
from minitransformer.model.layers import FeedForward, MultiHeadAttention, Pass
from minitransformer.model.positions import sinusoids
from minitransformer.model.trained_on import TrainedOn
from minitransformer.model.weights import Weights, count_parameters
from minitransformer.ops.dropout import Key
from minitransformer.system.errors import UserError
from minitransformer.system.machine import require_memory


class Loss(NamedTuple):
    """Sums over the real target tokens, in nats."""

    smoothed: Tensor
    unsmoothed: Array
    tokens: int


class Transformer:
    """The encoder and the decoder. Weights come from `weights` if given, or else from `config.seed`."""

    def __init__(
        self,
        config: Config,
        weights: Mapping[str, Array] | None = None,
        dtype: Any = np.float32,
        device: str | Device = "cpu",
    ) -> None:
        if isinstance(device, str):  # a loop of one's own has no loss scaling
            device = open_device(device, config.precision, scales_loss=False)
        self.config, self.device = config, device
        self.trained_on = TrainedOn()
        self.parameter_count = count_parameters(config)
        needed = 2 * self.parameter_count * np.dtype(dtype).itemsize
        require_memory(needed, f"a model of {self.parameter_count:,} parameters")
        self.weights = Weights(config, dtype, self.device)
        if weights is None:
            self.weights.initialise(config.seed)
        else:
            self.weights.assign(weights)

        self.encoder = [
            (
                MultiHeadAttention(f"encoder.{layer}.self_attention", config, self.weights),
                FeedForward(f"encoder.{layer}.feed_forward", config, self.weights),
            )
            for layer in range(config.layers)
        ]
        self.decoder = [
            (
                MultiHeadAttention(f"decoder.{layer}.self_attention", config, self.weights),
                MultiHeadAttention(f"decoder.{layer}.cross_attention", config, self.weights),
                FeedForward(f"decoder.{layer}.feed_forward", config, self.weights),
            )
            for layer in range(config.layers)
        ]

    def encode(self, source: Array, run: Pass) -> Tensor:
        """The memory (B, S, D) of source ids (B, S)."""
        x = self._embed(source, 0, run)
        source_mask = self._padding_mask(source)
        for self_attention, feed_forward in self.encoder:
            x = self_attention(x, source_mask, run)
            x = feed_forward(x, run)
        return self._end_stack("encoder", x)

    def decode(self, inputs: Array, memory: Tensor, source: Array, run: Pass) -> Tensor:
        """The decoder's output (B, T, D). With a cache, `inputs` holds only the tokens that are new.

        `inputs` may have several rows for each source, one after another.
        """
        start = run.cache.length if run.cache else 0
        stop = start + inputs.shape[1]
        x = self._embed(inputs, start, run)
        # Padding comes last, so hiding the future also hides it from every real token.
        causal_mask = self._on_device(np.arange(stop) <= np.arange(start, stop)[:, None])  # (T, start + T)
        source_mask = self._padding_mask(source)
        for self_attention, cross_attention, feed_forward in self.decoder:
            x = self_attention(x, causal_mask, run)
            x = cross_attention(x, source_mask, run, memory)
            x = feed_forward(x, run)
        if run.cache:
            run.cache.length = stop
        return self._end_stack("decoder", x)

    def project(self, x: Tensor) -> Tensor:
        """Logits (..., V), through the embedding matrix (section 3.4)."""
        return ops.linear(x, self.weights["embedding"].T)

    def logits(self, source: Array, target: Array) -> Tensor:
        """(B, T, V): at position t, the scores for target[t] given the source and target[:t]."""
        return self.project(self._teacher_forced(source, target, Pass()))

    def loss(self, source: Array, target: Array, key: Key | None = None) -> Loss:
        """The loss of predicting each real token of `target`. A key turns dropout on."""
        x = self._teacher_forced(source, target, Pass(key))
        real = np.flatnonzero(target != PAD)
        x = x.reshape(target.size, -1)  # (B * T, D)
        if len(real) < target.size:
            x = x[self._on_device(real)]  # (N, D): padding gets no logits
        smoothed, unsmoothed = ops.projected_cross_entropy(
            x, self.weights["embedding"], target.ravel()[real], self.config.label_smoothing
        )
        return Loss(smoothed, unsmoothed, len(real))

    def attention_weights(self, source: Array, target: Array) -> dict[str, Array]:
        """(B, H, queries, keys) for every layer, under names such as "decoder.0.cross_attention"."""
        weights: dict[str, Array] = {}
        with no_grad():
            self._teacher_forced(source, target, Pass(attention=weights))
        return {name: to_host(widen(array)) for name, array in weights.items()}

    def _teacher_forced(self, source: Array, target: Array, run: Pass) -> Tensor:
        """Decode with the true target, moved one place to the right, as the input (section 3.1)."""
        self._check_ids(target)
        inputs = np.concatenate([np.full_like(target[:, :1], START), target[:, :-1]], axis=1)
        return self.decode(inputs, self.encode(source, run), source, run)

    def _embed(self, ids: Array, start: int, run: Pass) -> Tensor:
        config, stop = self.config, start + ids.shape[1]
        self._check_ids(ids)
        x = ops.embedding(self.weights["embedding"], ids, math.sqrt(config.d_model))
        if config.positions == "sinusoidal":
            x = x + sinusoids(stop, config.d_model)[start:]  # (B, T, D)
        elif stop <= config.max_positions:
            x = x + self.weights["positions"][start:stop]
        else:
            raise UserError(f"{stop} tokens are more than max_positions={config.max_positions}: raise it")
        return ops.dropout(x, config.dropout, run.next_key())

    def _end_stack(self, stack: str, x: Tensor) -> Tensor:
        if self.config.norm == "pre":
            return ops.layer_norm(x, self.weights[f"{stack}.gain"], self.weights[f"{stack}.bias"])
        return x

    def _padding_mask(self, source: Array) -> Array | None:
        real = source != PAD
        return None if real.all() else self._on_device(real[:, None, None, :])  # (B, 1, 1, S)

    def _check_ids(self, ids: Array) -> None:
        size = self.config.vocab_size
        if not (
            isinstance(ids, np.ndarray) and ids.ndim == 2 and ids.size and 0 <= ids.min() <= ids.max() < size
        ):
            raise UserError(f"token ids must be a NumPy array (batch, length) of 0 to {size - 1}")

    def _on_device(self, array: Array) -> Array:
        return self.device.xp.asarray(array)
