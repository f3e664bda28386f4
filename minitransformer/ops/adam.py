"""One update of Adam (Kingma and Ba, 2015)."""

from autograd import Array, array_module
from autograd.ops import Op


@Op  # never on the tape, but a faster version can register under it
def adam_update(
    w: Array, g: Array, m: Array, v: Array, rate: float, t: int, beta1: float, beta2: float, epsilon: float
) -> tuple[()]:
    """Change w, m and v in place.

    m = β1 m + (1 - β1) g          m̂ = m / (1 - β1^t)
    v = β2 v + (1 - β2) g²         v̂ = v / (1 - β2^t)          w = w - rate * m̂ / (√v̂ + ε)

    m and v start at 0, so after t updates their weights on the gradients sum to only 1 - β^t.
    """
    m += (1 - beta1) * (g - m)
    v += (1 - beta2) * (g * g - v)
    w -= rate / (1 - beta1**t) * m / (array_module(v).sqrt(v * (1 / (1 - beta2**t))) + epsilon)
    return ()
