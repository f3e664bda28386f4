"""T5 (Raffel et al., 2020), and the later models of its shape, such as Flan-T5. What changed since the paper:

1. The norm comes before each sub-layer, and is RMSNorm.
2. Nothing is added to the embeddings. Each head learns a bias on its scores, for each distance.
3. Neither the embeddings nor the scores are scaled: the first weights are sized to make up for it.
4. The feed-forward network has no biases. In later models it is gated, and the output has a table of its own.
5. One model does many tasks, so each source starts with an instruction.
6. Dropout also falls inside the feed-forward network, and after each stack.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd import Array, Module, Parameter, Tensor
from minitransformer import ops
from minitransformer.data.languages import language_name
from minitransformer.model import Config, Init, MultiHeadAttention, Pass, Transformer
from minitransformer.pretrained.conversion import (
    ACTIVATIONS,
    THEIR_ACTIVATIONS,
    Activation,
    activation,
    require,
    tied_table,
    turned,
)


class T5Config(Config):
    norm = "pre"
    gated: bool = False
    activation: Activation | None = None  # None: GELU in a gate, and otherwise max(0, x)
    inner_dropout: bool = False  # dropout inside the feed-forward network and after each stack, too
    tied: bool = True  # the embedding serves for the output too
    buckets: int = 32
    max_distance: int = 128  # all beyond it share a bucket


def inner_dropout(x: Tensor, config: T5Config, run: Pass | None) -> Tensor:
    return ops.dropout(x, config.dropout, run.next_key()) if run and config.inner_dropout else x


class RMSNorm(Module):
    def __init__(self, config: T5Config, init: Init) -> None:
        self.gain, self.epsilon = init.ones(config.d_model), config.epsilon

    def __call__(self, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.gain, self.epsilon)


class FeedForward(Module):
    def __init__(self, config: T5Config, init: Init) -> None:
        self.w_gate = init.glorot(config.d_model, config.d_ff) if config.gated else None
        self.w1, self.w2 = init.glorot(config.d_model, config.d_ff), init.glorot(config.d_ff, config.d_model)
        self.config = config

    def __call__(self, x: Tensor, run: Pass | None = None) -> Tensor:
        activate = ACTIVATIONS[self.config.activation or ("gelu" if self.config.gated else "relu")]
        hidden = ops.linear(x, self.w1)  # (B, T, d_ff)
        hidden = activate(hidden) if self.w_gate is None else hidden * activate(ops.linear(x, self.w_gate))
        return ops.linear(inner_dropout(hidden, self.config, run), self.w2)


@functools.lru_cache(maxsize=256)
def distance_buckets(queries: int, keys: int, both_ways: bool, count: int, farthest: int) -> Array:
    """(T, S). Half of a direction's buckets are one distance each. The rest grow wider, by a logarithm."""
    back = np.arange(keys - queries, keys)[:, None] - np.arange(keys)  # how far the key is behind the query
    count, distance = (count // 2, abs(back)) if both_ways else (count, np.maximum(back, 0))
    exact = count // 2
    share = np.log(np.maximum(distance, exact) / exact) / math.log(farthest / exact)
    far = np.minimum(exact + (share * (count - exact) + 1e-9).astype(int), count - 1)
    return np.where(distance < exact, distance, far) + count * (both_ways & (back < 0))


class Attention(MultiHeadAttention):
    positions: Parameter | None = None  # (buckets, H). Cross-attention has none
    both_ways = False

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Array | None, run: Pass) -> tuple[Tensor, Array]:
        config, q = self.config, q * math.sqrt(self.config.d_k)  # which undoes the paper's scale
        if self.positions is None:
            return super().attend(q, k, v, mask, run)
        buckets = distance_buckets(
            q.shape[2], k.shape[2], self.both_ways, config.buckets, config.max_distance
        )
        bias = ops.embedding(self.positions, buckets).transpose(2, 0, 1)  # (H, T, S)
        return ops.attention(q, k, v, mask, config.attention_dropout, run.next_key(), bias)


class T5(Transformer):
    Config = T5Config
    self_attention = cross_attention = Attention
    feed_forward = FeedForward
    norm = RMSNorm
    scales_embeddings = False
    suits_fp16 = False  # Flan-T5's residual stream reaches 144,000

    def build(self, config: T5Config, init: Init) -> None:
        self.encoder_positions = init.zeros(config.buckets, config.heads)
        self.decoder_positions = init.zeros(config.buckets, config.heads)
        self.output_embedding = None if config.tied else init.glorot(config.vocab_size, config.d_model)
        super().build(config, init)
        for stack, table in ((self.encoder, self.encoder_positions), (self.decoder, self.decoder_positions)):
            for layer in stack.layers:  # which all share it
                attention = layer.self_attention.function
                attention.positions, attention.both_ways = table, stack is self.encoder

    def add_positions(self, x: Tensor, start: int) -> Tensor:
        return x  # attention sees to them

    def encode(self, source: Array, run: Pass) -> Tensor:
        return inner_dropout(super().encode(self._instructed(source), run), self.config, run)

    def decode(self, inputs: Array, memory: Tensor, source: Array, run: Pass) -> Tensor:
        x = inner_dropout(super().decode(inputs, memory, self._instructed(source), run), self.config, run)
        return x * self.config.d_model**-0.5 if self.config.tied else x

    def output_table(self) -> Tensor:
        return self.embedding if self.output_embedding is None else self.output_embedding

    def instruction(self, languages: tuple[str, str]) -> str:
        source, target = map(language_name, languages)
        return f"translate {source} to {target}:"

    def _instructed(self, source: Array) -> Array:
        return np.hstack([np.tile(np.array(self.trained_on.prefix, int), (len(source), 1)), source])

    # The rest reads and writes the published files.

    @staticmethod
    def settings_from(theirs: Mapping[str, Any]) -> dict[str, Any]:
        layers, heads, d_model, d_k = (theirs[key] for key in ("num_layers", "num_heads", "d_model", "d_kv"))
        require(theirs, is_encoder_decoder=True, num_hidden_layers=layers, num_attention_heads=heads)
        require(theirs, hidden_size=d_model, head_dim=d_k)
        network, dropout = str(theirs.get("feed_forward_proj", "relu")), theirs.get("dropout_rate", 0.1)
        function = "gelu_new" if network == "gated-gelu" else network.removeprefix("gated-")
        key = "dense_act_fn" if "dense_act_fn" in theirs else "feed_forward_proj"
        return {
            "layers": layers, "decoder_layers": theirs.get("num_decoder_layers") or 0,
            "d_model": d_model, "d_ff": theirs["d_ff"], "heads": heads, "d_k": d_k, "d_v": d_k,
            "gated": theirs.get("is_gated_act", network.startswith("gated-")),
            "activation": activation(key, theirs.get("dense_act_fn", function)),
            "tied": theirs.get("scale_decoder_outputs", theirs.get("tie_word_embeddings", True)),
            "buckets": theirs.get("relative_attention_num_buckets", 32),
            "max_distance": theirs.get("relative_attention_max_distance", 128),
            "dropout": dropout, "attention_dropout": dropout, "inner_dropout": True,
            "epsilon": theirs.get("layer_norm_epsilon", 1e-6), "lr_scale": 0.05,
        }  # fmt: skip

    @staticmethod
    def weights_from(theirs: Mapping[str, Array], config: T5Config) -> dict[str, Array]:
        tables = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"]
        if config.tied or theirs.keys().isdisjoint(tables):
            tables.append("lm_head.weight")
        table = tied_table(theirs, *tables)
        theirs = {"shared.weight": table, "lm_head.weight": table, **theirs}
        return {name: turned(name, theirs[published]) for name, published in published_names(config).items()}

    @staticmethod
    def to_published(ours: Mapping[str, Array], config: T5Config) -> tuple[dict[str, Any], dict[str, Array]]:
        function = THEIR_ACTIVATIONS[config.activation or ("gelu" if config.gated else "relu")]
        settings = {
            "model_type": "t5", "architectures": ["T5ForConditionalGeneration"], "d_model": config.d_model,
            "num_layers": config.depths[0], "num_decoder_layers": config.depths[1], "d_ff": config.d_ff,
            "num_heads": config.heads, "d_kv": config.d_k, "tie_word_embeddings": config.tied,
            "feed_forward_proj": "gated-" * config.gated + function, "dropout_rate": config.dropout,
            "relative_attention_num_buckets": config.buckets, "layer_norm_epsilon": config.epsilon,
            "relative_attention_max_distance": config.max_distance,
        }  # fmt: skip
        return settings, {there: turned(name, ours[name]) for name, there in published_names(config).items()}


def published_names(config: T5Config) -> dict[str, str]:
    """Their name for each of our weights."""
    attention = {"w_q": "q", "w_k": "k", "w_v": "v", "w_o": "o"}
    network = {"w_gate": "wi_0", "w1": "wi_1", "w2": "wo"} if config.gated else {"w1": "wi", "w2": "wo"}
    sublayers = {
        "self_attention": ("SelfAttention", attention),
        "cross_attention": ("EncDecAttention", attention),
        "feed_forward": ("DenseReluDense", network),
    }
    stacks = {"encoder": ["self_attention", "feed_forward"], "decoder": list(sublayers)}
    names = {"embedding": "shared"} | ({} if config.tied else {"output_embedding": "lm_head"})
    for stack, depth in zip(stacks, config.depths, strict=True):
        names[f"{stack}_positions"] = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        names[f"{stack}.gain"] = f"{stack}.final_layer_norm"
        for layer, (place, sublayer) in itertools.product(range(depth), enumerate(stacks[stack])):
            here, there = f"{stack}.{layer}.{sublayer}", f"{stack}.block.{layer}.layer.{place}"
            module, matrices = sublayers[sublayer]
            names[f"{here}.gain"] = f"{there}.layer_norm"
            names |= {f"{here}.{ours}": f"{there}.{module}.{theirs}" for ours, theirs in matrices.items()}
    return {ours: f"{theirs}.weight" for ours, theirs in names.items()}
