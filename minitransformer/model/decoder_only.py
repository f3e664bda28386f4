"""A language model: the Transformer without its encoder (Liu et al., 2018; Radford et al., 2018)."""

from typing import Any

import numpy as np

from autograd import Array, Module, Tensor
from minitransformer.model import checks, layers
from minitransformer.model.forward_pass import Pass
from minitransformer.model.layers import Stack
from minitransformer.model.states import Continuation, State
from minitransformer.model.transformer import TransformerBase
from minitransformer.model.weights import Init


class DecoderOnly(TransformerBase):
    """It goes on from a text. Here `source` is the tokens before `target`, or None at a document's start."""

    # Without cross-attention, a layer of the decoder is one of the encoder's, under a causal mask.
    decoder_layer: type[Module] = layers.EncoderLayer

    def build(self, config: Any, init: Init) -> None:
        super().build(config, init)
        _, depth = config.depths
        self.decoder = Stack(self.decoder_layer, depth, parts=self, config=config, init=init)

    def hidden_states(self, source: Array | None, target: Array, run: Pass) -> Tensor:
        """Each token is read in order to predict the next."""
        if source is None:  # the end symbol separates documents, so each starts after one
            source = np.full((len(target), 1), self.config.symbols.end)
        checks.require_no_padding(source, self.config)
        text = np.hstack([source, target])
        inputs, labels = text[:, :-1], text[:, 1:]
        run.padding_mask = labels != self.config.symbols.pad
        x = self.decode(inputs, run)
        if source.shape[1] > 1:
            x = x[:, -target.shape[1] :]  # only these positions predict the target
        return x

    def decode(self, inputs: Array, run: Pass) -> Tensor:
        """The decoder's output: (B, T, D). With a cache, `inputs` has only the tokens that are new."""
        start, length = run.cache.length, inputs.shape[1]
        x = self.decoder(self.embed(inputs, start, run), run, self.causal_mask(start, length))
        run.cache.advance(length)
        return x

    def first_state(self, source: Array, cached: bool = True) -> State:
        return Continuation(source) if cached else super().first_state(source)

    @property
    def context_length(self) -> int:
        """The most tokens that it reads at once."""
        return self.config.context_length or self.config.max_positions
