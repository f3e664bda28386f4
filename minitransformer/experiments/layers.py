"""The layers of Table 1 (section 4). Each maps x (B, n, d) to (B, n, d), with nothing around it."""

import numpy as np

from autograd import Array, Backward, Grads, Tensor, array_module, concatenate, matmul, op
from minitransformer import ops
from minitransformer.ops.rows import as_rows


def self_attention(x: Tensor) -> Tensor:
    """Every position looks at every other: n² pairs of d numbers. Table 1 counts no projections."""
    return ops.attention(x, x, x)[0]


def projected_self_attention(x: Tensor, w_q: Tensor, w_k: Tensor, w_v: Tensor, w_o: Tensor) -> Tensor:
    """As a Transformer has it, with one head. The four (d, d) matrices add a cost of n·d²."""
    y, _ = ops.attention(ops.linear(x, w_q), ops.linear(x, w_k), ops.linear(x, w_v))
    return ops.linear(y, w_o)


def restricted_self_attention(x: Tensor, reach: int) -> Tensor:
    """Each position looks `reach` places to either side, so at r = 2 reach + 1 positions.

    A mask over all n² scores would save nothing. So we cut x into blocks of `reach`, and give each
    block's queries only the keys of that block and its two neighbours.
    """
    batch, n, d = x.shape
    count = -(-n // reach)
    blocks = _padded(x, reach, (count + 1) * reach - n).reshape(batch, count + 2, reach, d)
    queries = blocks[:, 1:-1]  # (B, count, reach, d)
    keys = concatenate([blocks[:, :-2], queries, blocks[:, 2:]], axis=2)  # (B, count, 3 reach, d)

    starts = reach * np.arange(count)[:, None, None]
    query_at, key_at = starts + np.arange(reach)[:, None], starts + np.arange(-reach, 2 * reach)
    mask = (abs(query_at - key_at) <= reach) & (key_at >= 0) & (key_at < n)  # (count, reach, 3 reach)
    y, _ = ops.attention(queries, keys, keys, array_module(x.data).asarray(mask))
    return y.reshape(batch, -1, d)[:, :n]


def convolution(x: Tensor, weight: Tensor, dilation: int = 1) -> Tensor:
    """Each position reads itself and the k - 1 before it, `dilation` apart. `weight` is (k d, d)."""
    _, n, d = x.shape
    k = len(weight) // d
    padded = _padded(x, (k - 1) * dilation, 0)
    windows = concatenate([padded[:, i * dilation : i * dilation + n] for i in range(k)], axis=2)
    return ops.linear(windows, weight).tanh()  # (B, n, k d) to (B, n, d)


def recurrent(x: Tensor, w: Tensor, u: Tensor) -> Tensor:
    """h_t = tanh(x_t W + h_{t-1} U), from h = 0. Only the second product has to wait its turn."""
    return recurrence(ops.linear(x, w), u)


@op
def recurrence(a: Array, u: Array) -> tuple[Array, Backward]:
    """h_t = tanh(z_t), where z_t = a_t + h_{t-1} U, for a (B, n, d).

    Backward, last step first:  h_t is an output, and feeds z_{t+1}. So
      dz_t = (dh_t + dz_{t+1} Uᵀ) * (1 - h_t²),  da_t = dz_t  and  dU = Σ_t h_{t-1}ᵀ dz_t.

    It is an op because the engine's gradient of each a[:, t] is as large as a, which would cost n² in all.
    """
    xp, (batch, n, d) = array_module(a), a.shape
    h = xp.zeros((n + 1, batch, d), a.dtype)  # h[0] is the start, so h[t] is what step t reads
    for t in range(n):
        h[t + 1] = xp.tanh(a[:, t] + matmul(h[t], u))

    def backward(dh: Array) -> Grads:
        dz, u_transposed = xp.zeros(h.shape, h.dtype), xp.ascontiguousarray(u.T)
        for t in reversed(range(n)):
            dz[t] = (dh[:, t] + matmul(dz[t + 1], u_transposed)) * (1 - h[t + 1] * h[t + 1])
        return dz[:n].swapaxes(0, 1), matmul(as_rows(h[:n]).T, as_rows(dz[:n]), wide=True)

    return h[1:].swapaxes(0, 1), backward


def recurrent_steps(x: Tensor, w: Tensor, u: Tensor, steps: int) -> Tensor:
    """The recurrent layer, if each state had only `steps` steps behind it. With n, it is `recurrent`."""
    a = ops.linear(x, w)
    h = a.tanh()
    for _ in range(steps - 1):
        h = (a + ops.linear(_padded(h, 1, 0)[:, :-1], u)).tanh()
    return h


def _padded(x: Tensor, before: int, after: int) -> Tensor:
    xp, (batch, _, d) = array_module(x.data), x.shape
    left, right = (xp.zeros((batch, length, d), x.dtype) for length in (before, after))
    return concatenate([left, x, right], axis=1)
