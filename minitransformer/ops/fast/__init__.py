"""Faster versions of the ops, for NumPy. Each file is the twin of the one of that name in the folder above.

The derivations are there. These compute the same values in fewer passes over memory.
"""

from minitransformer.ops.fast import attention, embedding, layer_norm, loss, softmax

_REGISTERED = attention, embedding, layer_norm, loss, softmax
