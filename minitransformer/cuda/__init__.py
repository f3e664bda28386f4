"""Speed for CuPy: a cuBLAS wrapper and fused kernels. Without this folder everything still runs, slower.

Each pair of files, such as layer_norm.cu and layer_norm.py, is a version of the op of that name.
"""

from minitransformer.cuda import (
    adam,
    attention,
    dropout,
    embedding,
    feed_forward,
    heads,
    layer_norm,
    loss,
    rotary,
    softmax,
)
from minitransformer.cuda.start_up import start

_REGISTERED = adam, attention, dropout, embedding, feed_forward, heads, layer_norm, loss, rotary, softmax

__all__ = ["start"]
