"""A tiny reverse-mode autograd engine on whole arrays.

Read it in this order: tensor.py, ops.py, tape.py, primitives.py.
"""

from autograd.arrays import Array, Backward, Grads, array_module, matmul, replace_matmul, to_host
from autograd.checking import GradcheckError, gradcheck
from autograd.ops import op, plain_ops, registry
from autograd.primitives import concatenate, where
from autograd.tape import no_grad
from autograd.tensor import Tensor

__all__ = [
    "Array",
    "Backward",
    "GradcheckError",
    "Grads",
    "Tensor",
    "array_module",
    "concatenate",
    "gradcheck",
    "matmul",
    "no_grad",
    "op",
    "plain_ops",
    "registry",
    "replace_matmul",
    "to_host",
    "where",
]
