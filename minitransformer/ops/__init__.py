"""The Transformer's ops, each with its gradient derived by hand.

Shapes: B batch, S source length, T target length, D width, H heads, V vocabulary.
In derivations, dx stands for the gradient of the loss with respect to x, and has x's shape.
"""

from minitransformer.ops.attention import attention
from minitransformer.ops.dropout import dropout
from minitransformer.ops.embedding import embedding
from minitransformer.ops.feed_forward import feed_forward
from minitransformer.ops.layer_norm import add_and_norm, layer_norm
from minitransformer.ops.linear import linear
from minitransformer.ops.loss import projected_cross_entropy
from minitransformer.ops.softmax import softmax

__all__ = [
    "add_and_norm",
    "attention",
    "dropout",
    "embedding",
    "feed_forward",
    "layer_norm",
    "linear",
    "projected_cross_entropy",
    "softmax",
]
