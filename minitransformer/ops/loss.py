"""The output projection (section 3.4) and label-smoothed cross-entropy (section 5.4), as one op."""

from autograd import Array, Backward, Grads, array_module, matmul, op
from minitransformer.ops.checks import checked_targets
from minitransformer.ops.rows import row_sum


@op
def projected_cross_entropy(
    x: Array, table: Array, targets: Array, smoothing: float = 0.0
) -> tuple[Array, Backward, Array]:
    """The loss in nats, summed over N tokens, and as an extra the same sum without smoothing.

    x (N, D) is the decoder's output at the real tokens, table (V, D) the embeddings, targets (N,) the ids.
    The wanted distribution q has 1 - smoothing on the target, and smoothing / (V - 1) on each other token.

    Forward:   z = x tableᵀ,  p = softmax(z),  so log p_v = z_v - log Σ exp(z).  As q sums to 1,
               loss = -Σ q_v log p_v = log Σ exp(z) - Σ q_v z_v.
    Backward:  the first term's derivative in z_v is p_v, and the second's is q_v, so dz = p - q.
               Then, as in linear.py,  dx = dz table  and  dtable = dzᵀ x.

    The logits (N, V) are the largest array in training. As one op, they can turn into dz in place.
    """
    xp, targets = array_module(x), checked_targets(x, table, targets, smoothing)
    at_target = xp.arange(len(x)), targets
    everywhere = smoothing / (len(table) - 1)  # q is this on every token,
    on_target = 1 - smoothing - everywhere  # and this much more on the target

    z = matmul(x, table.T, wide=True)  # (N, V)
    z -= z.max(-1, keepdims=True)  # the same p, and exp cannot overflow
    z_target, z_sum = z[at_target], row_sum(z)[:, 0]  # (N,)
    p = xp.exp(z, out=z)
    normaliser = row_sum(p)  # (N, 1)
    p *= 1 / normaliser
    log_normaliser = xp.log(normaliser[:, 0])
    loss = (log_normaliser - on_target * z_target - everywhere * z_sum).sum()
    unsmoothed = (log_normaliser - z_target).sum()

    dz = p
    dz -= everywhere
    dz[at_target] -= on_target
    dz = dz.astype(x.dtype, copy=False)

    def backward(dloss: Array) -> Grads:
        dloss = dloss.astype(x.dtype, copy=False)
        return matmul(dz, table) * dloss, matmul(dz.T, x * dloss, wide=True)

    return loss, backward, unsmoothed
