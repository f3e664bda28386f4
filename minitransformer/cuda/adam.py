"""Adam on the flat buffer, as one kernel."""

from autograd import Array
from minitransformer.cuda.launch import Kernel, ceiling
from minitransformer.cuda.versions import fused
from minitransformer.ops.adam import adam_update

_adam = Kernel("adam.cu", "adam")


@fused(adam_update, "d47d3c1b", lambda w, *_: w.dtype == "float32" and w.flags.c_contiguous)
def update(
    w: Array, g: Array, m: Array, v: Array, rate: float, t: int, beta1: float, beta2: float, epsilon: float
) -> tuple[()]:
    constants = rate / (1 - beta1**t), 1 / (1 - beta2**t), 1 - beta1, 1 - beta2, epsilon
    _adam(ceiling(w.size, 4 * 256), 256, w, g, m, v, w.size, *constants)
    return ()
