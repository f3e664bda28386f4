"""GPT-2 (Radford et al., 2019), which is also the language model that we train. What changed since the paper:

1. There is no encoder, and so no cross-attention: see model/decoder_only.py.
2. The norm comes before each sub-layer, and once more at the end.
3. Positions are learned, and the embeddings are not scaled.
4. The feed-forward network has GELU in place of max(0, x), and attention's projections have biases.
5. The first weights are small, and smaller the deeper the model, where they add to the residual sum.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd import Array, Module, Tensor
from minitransformer import ops
from minitransformer.model import Config, DecoderOnly, Init, MultiHeadAttention, Pass
from minitransformer.model.layers import Stack
from minitransformer.system.errors import UserError


class GPT2Config(Config):
    norm = "pre"
    positions = "learned"
    label_smoothing = 0.0
    epsilon = 1e-5
    init_std: float = 0.02

    @property
    def residual_std(self) -> float:
        """The sum of n independent updates grows as √n, and a layer adds two."""
        return self.init_std / (2 * self.depths[1]) ** 0.5


class FeedForward(Module):
    def __init__(self, config: GPT2Config, init: Init) -> None:
        width, wide = config.d_model, config.d_ff
        self.w1, self.b1 = init.normal(width, wide, std=config.init_std), init.zeros(wide)
        self.w2, self.b2 = init.normal(wide, width, std=config.residual_std), init.zeros(width)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.linear(ops.gelu(ops.linear(x, self.w1, self.b1)), self.w2, self.b2)


class Attention(MultiHeadAttention):
    def __init__(self, config: GPT2Config, init: Init) -> None:
        self.config, width = config, config.d_model
        sizes = (config.heads, config.d_k), (config.key_heads, config.d_k), (config.key_heads, config.d_v)
        self.w_q, self.w_k, self.w_v = (init.normal(width, n * d, std=config.init_std) for n, d in sizes)
        self.b_q, self.b_k, self.b_v = (init.zeros(n, 1, d) for n, d in sizes)
        self.w_o = init.normal(config.heads * config.d_v, width, std=config.residual_std)
        self.b_o = init.zeros(width)

    def __call__(self, x: Tensor, run: Pass, mask: Array | None, memory: Tensor | None = None) -> Tensor:
        return super().__call__(x, run, mask) + self.b_o

    def queries_keys_values(self, x: Tensor, start: int) -> list[Tensor]:
        q, k, v = super().queries_keys_values(x, start)
        return [q + self.b_q, k + self.b_k, v + self.b_v]


class GPT2(DecoderOnly):
    Config = GPT2Config
    self_attention = Attention
    feed_forward = FeedForward
    scales_embeddings = False

    def build(self, config: GPT2Config, init: Init) -> None:
        self.embedding = init.table(config.vocab_size, config.d_model, std=config.init_std)
        if config.positions == "learned":
            self.positions = init.table(config.max_positions, config.d_model, std=config.init_std / 2)
        self.decoder = Stack(self.decoder_layer, config.depths[1], self, config, init)

    # The rest reads the published files.

    @staticmethod
    def settings_from(theirs: Mapping[str, Any]) -> dict[str, Any]:
        usual = {"activation_function": "gelu_new", "scale_attn_weights": True, "tie_word_embeddings": True}
        for key, value in (usual | {"scale_attn_by_inverse_layer_idx": False}).items():
            if theirs.get(key, value) != value:
                raise UserError(f"this GPT-2 has {key}={theirs[key]}, and we have only {value}")
        return {
            "layers": theirs["n_layer"], "heads": theirs["n_head"], "max_positions": theirs["n_positions"],
            "d_model": theirs["n_embd"], "d_ff": theirs.get("n_inner") or 4 * theirs["n_embd"],
            "epsilon": theirs["layer_norm_epsilon"], "lr_scale": 0.01,
        }  # fmt: skip

    @staticmethod
    def weights_from(theirs: Mapping[str, Array], config: GPT2Config, order: Array) -> dict[str, Array]:
        """They keep Q, K and V in one matrix. `order` has their id for each of our tokens."""
        theirs = {name.removeprefix("transformer."): array for name, array in theirs.items()}
        ours = {"embedding": theirs["wte.weight"][order], "positions": theirs["wpe.weight"]}
        ours |= {"decoder.gain": theirs["ln_f.weight"], "decoder.bias": theirs["ln_f.bias"]}
        pairs = {  # each of their modules has a weight and a bias
            "ln_1": "self_attention gain bias", "attn.c_proj": "self_attention w_o b_o",
            "ln_2": "feed_forward gain bias", "mlp.c_fc": "feed_forward w1 b1",
            "mlp.c_proj": "feed_forward w2 b2",
        }  # fmt: skip
        for n in range(config.layers):
            for module, names in pairs.items():
                sublayer, weight, bias = names.split()
                ours[f"decoder.{n}.{sublayer}.{weight}"] = theirs[f"h.{n}.{module}.weight"]
                ours[f"decoder.{n}.{sublayer}.{bias}"] = theirs[f"h.{n}.{module}.bias"]
            weights, biases = (
                np.split(theirs[f"h.{n}.attn.c_attn.{part}"], 3, -1) for part in ("weight", "bias")
            )
            for letter, w, b in zip("qkv", weights, biases, strict=True):
                ours[f"decoder.{n}.self_attention.w_{letter}"] = w
                ours[f"decoder.{n}.self_attention.b_{letter}"] = b.reshape(config.heads, 1, -1)
        return ours
