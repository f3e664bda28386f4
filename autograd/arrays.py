"""Plain arrays: which module they belong to, and the one product that every op uses."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy or a CuPy array
Grads: TypeAlias = tuple[Array | None, ...]  # one for each argument of an op, from the left
Backward: TypeAlias = Callable[[Array], Grads]
Product: TypeAlias = Callable[[Array, Array], Array]

_products: dict[str, Product] = {}


def is_array(x: object) -> bool:
    return isinstance(x, np.ndarray) or hasattr(x, "__cuda_array_interface__")


def array_module(x: Array) -> Any:
    """The module that made x: cupy for a GPU array, otherwise numpy."""
    return sys.modules["cupy"] if hasattr(x, "__cuda_array_interface__") else np


def matmul(a: Array, b: Array) -> Array:
    """a @ b. Ops call this, so that a backend can put its own product under all of them at once."""
    product = _products.get(array_module(a).__name__)
    return a @ b if product is None else product(a, b)


def replace_matmul(module_name: str, product: Product | None) -> None:
    """Multiply the arrays of "numpy" or "cupy" with `product`. None puts `@` back."""
    if product is None:
        _products.pop(module_name, None)
    else:
        _products[module_name] = product
