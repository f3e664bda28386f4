"""The layers from which the encoder and the decoder are built (sections 3.1 to 3.3).

Shapes: B batch, S source length, T target length, D width, H heads.
`run` is the forward pass in progress: it hands out dropout's keys, and holds the cache while decoding.
A mask is True where a query may see a key.
"""

from typing import Any

from autograd import Array, Module, Tensor
from autograd.tensor import constant
from minitransformer import ops
from minitransformer.model import checks, fused
from minitransformer.model.config import Config
from minitransformer.model.forward_pass import Pass
from minitransformer.model.weights import Init, Wrapper
from minitransformer.ops.heads import repeat_heads


@checks.subclass_must_override
class MultiHeadAttention(Module):
    """Attention over the encoder's output, `memory`, or over x itself if there is none (section 3.2.2)."""

    def __init__(self, config: Config, init: Init) -> None:
        self.config: Any = config
        queries = config.heads * config.d_k  # the widths of all heads, side by side
        keys = config.key_heads * config.d_k
        values = config.key_heads * config.d_v
        fan_out = queries + keys + values  # the three start as if they were one matrix
        self.w_q = init.glorot(config.d_model, queries, fan_out)
        self.w_k = init.glorot(config.d_model, keys, fan_out)
        self.w_v = init.glorot(config.d_model, values, fan_out)
        self.w_o = init.glorot(config.heads * config.d_v, config.d_model)

    @fused.beams_share_their_source
    def __call__(self, x: Tensor, run: Pass, mask: Array | None, memory: Tensor | None = None) -> Tensor:
        heads, key_heads = self.config.heads, self.config.key_heads  # in the paper, they are equal
        if memory is None:
            q, k, v = self.queries_keys_values(x, run.cache.length)
            k, v = run.cache.append(self, k, v)  # in decoding, x is only the newest token
        else:
            (q,) = ops.each_to_heads(x, heads, self.w_q)
            k, v = run.cache.once(self, lambda: ops.each_to_heads(memory, key_heads, self.w_k, self.w_v))
        k, v = repeat_heads(k, heads), repeat_heads(v, heads)
        y, weights = self.attend(q, k, v, mask, run)  # (B, H, T, d_v) and (B, H, T, S)
        run.record_attention(self, weights)
        return ops.from_heads(y, self.w_o)  # (B, T, D)

    def queries_keys_values(self, x: Tensor, start: int) -> list[Tensor]:
        """For self-attention: each is (B, heads, T, d). x's first position, `start`, is for subclasses."""
        heads = self.config.heads, self.config.key_heads, self.config.key_heads
        return ops.each_to_heads(x, heads, self.w_q, self.w_k, self.w_v)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Array | None, run: Pass) -> tuple[Tensor, Array]:
        """softmax(Q Kᵀ / √d_k) V, and the softmax's weights if they are being recorded (section 3.2.1)."""
        arguments = q, k, v, constant(mask), self.config.attention_dropout, run.next_key()
        if run.attention is None:
            return ops.attention_output(*arguments), None
        return ops.attention(*arguments)


class FeedForward(Module):
    """max(0, x W1 + b1) W2 + b2, at each position (section 3.3)."""

    def __init__(self, config: Config, init: Init) -> None:
        self.w1, self.b1 = init.glorot(config.d_model, config.d_ff), init.zeros(config.d_ff)
        self.w2, self.b2 = init.glorot(config.d_ff, config.d_model), init.zeros(config.d_model)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.feed_forward(x, self.w1, self.b1, self.w2, self.b2)


class LayerNorm(Module):
    """Gives each token's vector mean 0 and variance 1, then a learned scale and shift."""

    def __init__(self, config: Config, init: Init) -> None:
        self.gain, self.bias = init.ones(config.d_model), init.zeros(config.d_model)
        self.epsilon = config.epsilon

    def __call__(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.gain, self.bias, self.epsilon)


class Sublayer(Wrapper):
    """Attention or the feed-forward network, inside a residual connection (sections 3.1 and 5.4)."""

    def __init__(self, function: Any, norm: Any, config: Config, init: Init) -> None:
        self.function = function(config, init)
        self.norm = norm(config, init)
        self.config = config

    def __call__(self, x: Tensor, run: Pass, *mask_and_memory: Any) -> Tensor:
        if self.config.norm == "pre":  # as in later models
            update = run.call(self.function, self.norm(x), *mask_and_memory)
            return x + ops.dropout(update, self.config.dropout, run.next_key())
        update = run.call(self.function, x, *mask_and_memory)
        return self.add_and_norm(x, update, run)

    @fused.add_and_norm
    def add_and_norm(self, x: Tensor, update: Tensor, run: Pass) -> Tensor:
        """The paper's "Add & Norm"."""
        return self.norm(x + ops.dropout(update, self.config.dropout, run.next_key()))


class EncoderLayer(Module):
    """The left half of Figure 1. `parts` is the model, which names a class for each kind of sub-layer."""

    def __init__(self, parts: Any, config: Config, init: Init) -> None:
        self.self_attention = Sublayer(parts.self_attention, parts.norm, config, init)
        self.feed_forward = Sublayer(parts.feed_forward, parts.norm, config, init)

    def __call__(self, x: Tensor, run: Pass, mask: Array | None) -> Tensor:
        x = self.self_attention(x, run, mask)
        return self.feed_forward(x, run)


class DecoderLayer(Module):
    """The right half of Figure 1, which also attends to the encoder's output."""

    def __init__(self, parts: Any, config: Config, init: Init) -> None:
        self.self_attention = Sublayer(parts.self_attention, parts.norm, config, init)
        self.cross_attention = Sublayer(parts.cross_attention, parts.norm, config, init)
        self.feed_forward = Sublayer(parts.feed_forward, parts.norm, config, init)

    def __call__(
        self, x: Tensor, run: Pass, causal_mask: Array, memory: Tensor, source_mask: Array
    ) -> Tensor:
        x = self.self_attention(x, run, causal_mask)
        x = self.cross_attention(x, run, source_mask, memory)
        return self.feed_forward(x, run)


class Stack(Wrapper):
    """The encoder or the decoder: N layers in a row. With pre-norm, their output needs a last norm."""

    def __init__(self, layer: Any, depth: int, parts: Any, config: Config, init: Init) -> None:
        self.layers = [layer(parts, config, init) for _ in range(depth)]
        self.norm = parts.norm(config, init) if config.norm == "pre" else None

    def __call__(self, x: Tensor, run: Pass, *masks_and_memory: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, run, *masks_and_memory)
        return x if self.norm is None else self.norm(x)
