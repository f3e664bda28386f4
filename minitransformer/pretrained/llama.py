"""Llama (Touvron et al., 2023), and the models of its shape, such as SmolLM2 and Qwen. Since GPT-2:

1. Positions are rotary. Llama 3 turns its slowest pairs more slowly still, to read longer texts.
2. Several heads of queries share one head of keys and values, which shrinks the cache.
3. The feed-forward network is SwiGLU, and the norm is RMSNorm.
4. There are no biases, but for Qwen2's on queries, keys and values. Qwen3 normalises queries and keys.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd import Array, Module, Tensor
from minitransformer import ops
from minitransformer.model import Config, DecoderOnly, Init, MultiHeadAttention
from minitransformer.pretrained.conversion import renamed, require, tied_table, turned
from minitransformer.pretrained.t5 import RMSNorm


class LlamaConfig(Config):
    norm = "pre"
    positions = "rotary"
    dropout = 0.0
    label_smoothing = 0.0
    tied: bool = True  # the embedding serves for the output too
    biases: bool = False  # Qwen2's
    head_norms: bool = False  # Qwen3's
    stretch: tuple[float, ...] = ()  # Llama 3's four arguments of `slowdowns`


class SwiGLU(Module):
    def __init__(self, config: LlamaConfig, init: Init) -> None:
        self.w_gate, self.w_up = (init.glorot(config.d_model, config.d_ff) for _ in range(2))
        self.w_down = init.glorot(config.d_ff, config.d_model)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.linear(ops.swiglu(ops.linear(x, self.w_gate), ops.linear(x, self.w_up)), self.w_down)


@functools.cache
def slowdowns(width: int, base: float, factor: float, few: float, many: float, length: float) -> Any:
    """A pair that made `few` turns over a training text slows by `factor`. One that made `many` does not."""
    turns = length / base ** (np.arange(0, width, 2) / width) / (2 * np.pi)
    return tuple(1 / np.interp(turns, [few, many], [1 / factor, 1]))


class Attention(MultiHeadAttention):
    def __init__(self, config: LlamaConfig, init: Init) -> None:
        super().__init__(config, init)
        if config.biases:
            sizes = (config.heads, config.d_k), (config.key_heads, config.d_k), (config.key_heads, config.d_v)
            self.b_q, self.b_k, self.b_v = (init.zeros(n, 1, d) for n, d in sizes)
        if config.head_norms:
            self.gain_q, self.gain_k = init.ones(config.d_k), init.ones(config.d_k)

    def queries_keys_values(self, x: Tensor, start: int) -> list[Tensor]:
        config, (q, k, v) = self.config, super().queries_keys_values(x, start)
        if config.biases:
            q, k, v = q + self.b_q, k + self.b_k, v + self.b_v
        if config.head_norms:
            q, k = ops.rms_norm(q, self.gain_q, config.epsilon), ops.rms_norm(k, self.gain_k, config.epsilon)
        return [q, k, v]

    def rotate_heads(self, x: Tensor, start: int) -> Tensor:
        config, base = self.config, self.config.rotary_base
        if not config.stretch:
            return super().rotate_heads(x, start)
        return ops.rotate(x, start, base, slowdowns(config.d_k, base, *config.stretch))


class Llama(DecoderOnly):
    Config = LlamaConfig
    self_attention = Attention
    feed_forward = SwiGLU
    norm = RMSNorm
    scales_embeddings = False
    suits_fp16 = False  # these are trained in bf16, where nothing keeps their activations small

    def build(self, config: LlamaConfig, init: Init) -> None:
        super().build(config, init)
        self.output_embedding = None if config.tied else init.table(config.vocab_size, config.d_model, 0.02)

    def output_table(self) -> Tensor:
        return self.embedding if self.output_embedding is None else self.output_embedding

    # The rest reads and writes the published files.

    @staticmethod
    def settings_from(theirs: Mapping[str, Any]) -> dict[str, Any]:
        require(theirs, hidden_act="silu", attention_bias=False, mlp_bias=False, use_sliding_window=False)
        rope = theirs.get("rope_scaling") or theirs.get("rope_parameters") or {}
        if not (is_stretched := rope.get("rope_type") == "llama3"):
            require(rope, rope_type="default", type="default")
        require({**theirs, **rope}, partial_rotary_factor=1)
        return {ours: theirs[name] for ours, name in SETTINGS.items()} | {
            "layers": theirs["num_hidden_layers"], "kv_heads": theirs.get("num_key_value_heads") or 0,
            "d_k": theirs.get("head_dim") or 0, "d_v": theirs.get("head_dim") or 0,
            "rotary_base": rope.get("rope_theta") or theirs.get("rope_theta", 10_000),
            "stretch": [rope[key] for key in STRETCH] if is_stretched else (),
            "biases": theirs["model_type"] == "qwen2", "head_norms": theirs["model_type"] == "qwen3",
            "tied": theirs.get("tie_word_embeddings", False),
            "attention_dropout": theirs.get("attention_dropout", 0.0), "lr_scale": 0.01,
        }  # fmt: skip

    @staticmethod
    def weights_from(theirs: Mapping[str, Array], config: LlamaConfig) -> dict[str, Array]:
        theirs = {name.removeprefix("model."): array for name, array in theirs.items()}
        if config.tied:
            theirs["embed_tokens.weight"] = tied_table(theirs, "embed_tokens.weight", "lm_head.weight")
        ours = {}
        for name, published in published_names(config).items():
            array = turned(name, regrouped(name, theirs[published], 2, config.d_k // 2))
            ours[name] = array.reshape(-1, 1, config.d_k) if ".b_" in name else array
        return ours

    @staticmethod
    def to_published(
        ours: Mapping[str, Array], config: LlamaConfig
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        family, theirs = "Qwen2" if config.biases else "Qwen3" if config.head_norms else "Llama", {}
        for name, published in published_names(config).items():
            array = ours[name].ravel() if ".b_" in name else turned(name, ours[name])
            inside = "" if name == "output_embedding" else "model."
            theirs[inside + published] = regrouped(name, array, config.d_k // 2, 2)
        rope = dict(zip(STRETCH, config.stretch, strict=False), rope_type="llama3")
        return renamed(config, SETTINGS) | {
            "model_type": family.lower(), "architectures": [f"{family}ForCausalLM"], "head_dim": config.d_k,
            "num_hidden_layers": config.depths[1], "num_key_value_heads": config.key_heads,
            "rope_theta": config.rotary_base, "rope_scaling": rope if config.stretch else None,
            "tie_word_embeddings": config.tied,
        }, theirs  # fmt: skip


SETTINGS = {
    "d_model": "hidden_size", "d_ff": "intermediate_size", "heads": "num_attention_heads",
    "max_positions": "max_position_embeddings", "epsilon": "rms_norm_eps",
}  # fmt: skip
STRETCH = "factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"


def regrouped(name: str, rows: Array, *groups: int) -> Array:
    """In a head of queries or keys, they turn column i with i + d/2, and we turn 2i with 2i + 1."""
    if not name.endswith(("_q", "_k")):
        return rows
    return rows.reshape(-1, *groups, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def published_names(config: LlamaConfig) -> dict[str, str]:
    """Their name for each of our weights."""
    in_a_layer = {
        "self_attention.gain": "input_layernorm.weight",
        "feed_forward.gain": "post_attention_layernorm.weight",
        **{f"self_attention.w_{one}": f"self_attn.{one}_proj.weight" for one in "qkvo"},
        **{f"self_attention.b_{one}": f"self_attn.{one}_proj.bias" for one in "qkv" if config.biases},
        **{f"self_attention.gain_{one}": f"self_attn.{one}_norm.weight" for one in "qk" if config.head_norms},
        **{f"feed_forward.w_{one}": f"mlp.{one}_proj.weight" for one in ("gate", "up", "down")},
    }
    names = {"embedding": "embed_tokens.weight", "decoder.gain": "norm.weight"}
    for layer in range(config.depths[1]):
        names |= {
            f"decoder.{layer}.{ours}": f"layers.{layer}.{theirs}" for ours, theirs in in_a_layer.items()
        }
    return names if config.tied else names | {"output_embedding": "lm_head.weight"}
