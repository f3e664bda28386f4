"""The Transformer as beam search wants it: a function from (state, last tokens) to log-probabilities."""

from dataclasses import dataclass

import numpy as np

from autograd import Array, Tensor, array_module
from autograd.arrays import widen
from minitransformer.model import Transformer
from minitransformer.model.cache import Cache
from minitransformer.model.layers import Pass
from minitransformer.symbols import END, PAD, START, UNKNOWN


@dataclass
class DecoderState:
    """One row for each live hypothesis."""

    source: Array  # (N, S)
    memory: Tensor  # (N, S, D)
    inputs: Array  # (N, length so far)
    cache: Cache | None

    def __getitem__(self, rows: Array) -> "DecoderState":
        there = array_module(self.memory.data).asarray(rows)  # one copy to the GPU, for every layer
        return DecoderState(
            self.source[rows], self.memory[there], self.inputs[rows], self.cache and self.cache[there]
        )


def first_state(model: Transformer, source: Array, cached: bool = True) -> DecoderState:
    return DecoderState(source, model.encode(source, Pass()), source[:, :0], Cache() if cached else None)


def next_token(model: Transformer, state: DecoderState, last_tokens: Array) -> tuple[Array, DecoderState]:
    inputs = np.column_stack([state.inputs, last_tokens])
    unseen = inputs[:, -1:] if state.cache else inputs  # with no cache, the decoder starts again each time
    x = model.decode(unseen, state.memory, state.source, Pass(cache=state.cache))
    logits = widen(model.project(x[:, -1]).data)  # (N, V)
    xp = array_module(logits)

    logits -= logits.max(-1, keepdims=True)
    logits -= xp.log(xp.exp(logits).sum(-1, keepdims=True))
    logits[:, [PAD, UNKNOWN, START]] = -np.inf  # never part of a sentence
    if inputs.shape[1] == 1:
        logits[:, END] = -np.inf  # the empty sentence is likelier than it deserves
    return logits, DecoderState(state.source, state.memory, inputs, state.cache)
