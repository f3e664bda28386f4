"""The Transformer: its settings, weights, layers and files."""

from minitransformer.model.base import Loss, Model
from minitransformer.model.config import PRESETS, Config
from minitransformer.model.layers import (
    DecoderLayer,
    EncoderLayer,
    FeedForward,
    LayerNorm,
    MultiHeadAttention,
    Pass,
    Sublayer,
)
from minitransformer.model.transformer import Transformer
from minitransformer.model.weights import Init

__all__ = [
    "PRESETS",
    "Config",
    "DecoderLayer",
    "EncoderLayer",
    "FeedForward",
    "Init",
    "LayerNorm",
    "Loss",
    "Model",
    "MultiHeadAttention",
    "Pass",
    "Sublayer",
    "Transformer",
]
