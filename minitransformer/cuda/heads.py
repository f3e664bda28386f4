"""The projections into the heads, as one product for Q, K and V, and the projection back out."""

from collections.abc import Sequence

import cupy

from autograd import Array, Backward, Grads, is_frozen, matmul
from autograd.tape import adds_in_place
from minitransformer import ops
from minitransformer.cuda.totals import NO_TOTALS, Totals, add_product, input_gradient
from minitransformer.cuda.versions import fused
from minitransformer.ops.heads import split
from minitransformer.ops.rows import as_rows


def _alike(x: Array, heads: int | tuple[int, ...], *weights: Array) -> bool:
    is_one_count = not isinstance(heads, tuple) or len(set(heads)) == 1
    return x.ndim == 3 and is_one_count and len({w.shape for w in weights}) == 1 and weights[0].ndim == 2


@fused(ops.each_to_heads, "338de569", _alike)
def each_to_heads(x: Array, heads: int | tuple[int, ...], *weights: Array) -> tuple[list[Array], Backward]:
    """The n weights go side by side, so each row of the result holds a token's q, k and v."""
    rows, shape, count = as_rows(x), x.shape, len(weights)
    heads = heads[0] if isinstance(heads, tuple) else heads
    together = _stack(weights).swapaxes(0, 1).reshape(shape[-1], -1)  # (D, n * H * d)
    ys = matmul(rows, together).reshape(*shape[:2], count, heads, -1).transpose(2, 0, 3, 1, 4)
    y_shape = ys.shape[1:]  # (B, H, T, d)

    @adds_in_place
    def backward(dys: list[Array | None], totals: Totals = NO_TOTALS) -> Grads:
        # Attention leaves its gradients side by side too, so none of this copies.
        dy = _stack([cupy.zeros(y_shape, rows.dtype) if dy is None else dy for dy in dys])
        dy = dy.transpose(1, 3, 0, 2, 4).reshape(len(rows), -1)  # (N, n * H * d)
        apart = dy.reshape(len(rows), count, -1).swapaxes(0, 1)  # (n, N, H * d)
        so_far = _view_as_stack([totals.get(2 + n) for n in range(count)])
        dweights = None if all(map(is_frozen, weights)) else add_product(rows.T, apart, so_far, wide=True)
        dx = input_gradient(dy, together, totals.get(0), shape)
        return dx, None, *(None if dweights is None else dweights[n] for n in range(count))

    return [ys[n] for n in range(count)], backward


@fused(ops.from_heads, "3e3ddf8f", lambda x, weight: x.ndim == 4 and weight.ndim == 2)
def from_heads(x: Array, weight: Array) -> tuple[Array, Backward]:
    batch, heads, length, _ = x.shape
    rows = x.swapaxes(1, 2).reshape(batch * length, -1)

    @adds_in_place
    def backward(dy: Array, totals: Totals = NO_TOTALS) -> Grads:
        dy = as_rows(dy)
        dx = split(matmul(dy, weight.T).reshape(batch, length, -1), heads)
        return dx, None if is_frozen(weight) else add_product(rows.T, dy, totals.get(1), wide=True)

    return matmul(rows, weight).reshape(batch, length, -1), backward


def _stack(arrays: Sequence[Array]) -> Array:
    return cupy.stack(arrays) if (view := _view_as_stack(arrays)) is None else view


def _view_as_stack(arrays: Sequence[Array | None]) -> Array | None:
    """If they are alike and evenly spaced in one allocation, as neighbours in the flat buffer are."""
    if (first := arrays[0]) is None or (last := arrays[-1]) is None:
        return None
    if len(arrays) == 1:
        return first[None]
    start, layout = first.data, (first.dtype, first.strides)
    step = (last.data.ptr - start.ptr) // (len(arrays) - 1)
    for n, x in enumerate(arrays[1:], 1):
        if x is None or x.data.mem is not start.mem or x.data.ptr != start.ptr + n * step:
            return None
        if step <= 0 or (x.dtype, x.strides) != layout:
            return None
    return cupy.ndarray((len(arrays), *first.shape), first.dtype, start, (step, *first.strides))
