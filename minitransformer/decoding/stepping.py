"""The Transformer as beam search wants it: a function from (state, last tokens) to log-probabilities."""

from dataclasses import dataclass, replace

import numpy as np

from autograd import Array, Tensor, array_module
from autograd.arrays import widen
from minitransformer import ops
from minitransformer.data.symbols import END, PAD, START, UNKNOWN
from minitransformer.model import Transformer
from minitransformer.model.cache import Cache
from minitransformer.model.layers import Pass


@dataclass
class DecoderState:
    """N live hypotheses of B sentences. Each sentence has K slots in a row, and its source is held once.

    A sentence with fewer than K hypotheses leaves some slots idle.
    """

    source: Array  # (B, S)
    memory: Tensor  # (B, S, D)
    inputs: Array  # (B * K, length so far)
    slots: Array  # (N,) where each hypothesis is
    cache: Cache | None

    def __getitem__(self, rows: Array) -> "DecoderState":
        old_slots = self.slots[rows]
        if not len(old_slots):
            return replace(self, slots=old_slots)
        sentences, slots, width = _seats(old_slots // (len(self.inputs) // len(self.source)))
        parents = np.zeros(len(sentences) * width, int)  # an idle slot may copy any other
        parents[slots] = old_slots

        on_device = array_module(self.memory.data).asarray  # one copy to a GPU, for every layer
        kept = on_device(sentences) if len(sentences) < len(self.source) else None
        return DecoderState(
            self.source[sentences],
            self.memory if kept is None else self.memory[kept],
            self.inputs[parents],
            slots,
            self.cache and self.cache.select(on_device(parents), kept),
        )


def _seats(owners: Array) -> tuple[Array, Array, int]:
    """From the sentence of each hypothesis: the sentences that are left, each hypothesis's slot, and K."""
    sentences, group, counts = np.unique(owners, return_inverse=True, return_counts=True)
    place = np.argsort(np.argsort(group, kind="stable")) - (np.cumsum(counts) - counts)[group]
    return sentences, group * counts.max() + place, int(counts.max())


def first_state(model: Transformer, source: Array, cached: bool = True) -> DecoderState:
    memory, slots = model.encode(source, Pass()), np.arange(len(source))
    return DecoderState(source, memory, source[:, :0], slots, Cache() if cached else None)


def next_token(model: Transformer, state: DecoderState, last_tokens: Array) -> tuple[Array, DecoderState]:
    inputs = np.column_stack([state.inputs, np.full(len(state.inputs), PAD)])
    inputs[state.slots, -1] = last_tokens
    unseen = inputs[:, -1:] if state.cache else inputs  # with no cache, the decoder starts again each time
    x = model.decode(unseen, state.memory, state.source, Pass(cache=state.cache)).data
    logits = widen(model.project(Tensor(x[array_module(x).asarray(state.slots), -1])).data)  # (N, V)

    logits -= ops.log_sum_exp.raw(logits)[0]
    logits[:, [PAD, UNKNOWN, START]] = -np.inf  # never part of a sentence
    if inputs.shape[1] == 1:
        logits[:, END] = -np.inf  # the empty sentence is likelier than it deserves
    return logits, replace(state, inputs=inputs)
