"""The position-wise feed-forward network (section 3.3)."""

from autograd import Array, Backward, Grads, op
from minitransformer.ops.linear import linear


@op
def feed_forward(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> tuple[Array, Backward]:
    """max(0, x W1 + b1) W2 + b2.

    Forward:                Backward, last step first:
      A = X W1 + b1           dH, dW2, db2 from dY   (linear.py)
      H = max(0, A)           dA = dH where A > 0, and 0 elsewhere
      Y = H W2 + b2           dX, dW1, db1 from dA   (linear.py)

    H > 0 exactly where A > 0, so H overwrites A and only one wide array is kept.
    """
    hidden, first_backward = linear.raw(x, w1, b1)  # (..., d_ff)
    hidden *= hidden > 0
    y, second_backward = linear.raw(hidden, w2, b2)  # (..., D)

    def backward(dy: Array) -> Grads:
        dhidden, dw2, db2 = second_backward(dy)
        dhidden *= hidden > 0
        dx, dw1, db1 = first_backward(dhidden)
        return dx, dw1, db1, dw2, db2

    return y, backward
