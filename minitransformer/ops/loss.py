"""Label-smoothed cross-entropy (section 5.4), alone and together with the output projection (3.4)."""

from autograd import Array, Backward, Grads, array_module, op
from autograd.arrays import widen
from minitransformer.ops.checks import checked_targets
from minitransformer.ops.linear import output_logits
from minitransformer.ops.rows import row_sum


@op
def token_cross_entropy(
    logits: Array, targets: Array, smoothing: float = 0.0
) -> tuple[Array, Backward, Array]:
    """The loss in nats of each of N tokens, and as an extra the same without smoothing: -log p[target].

    logits is z (N, V), and targets (N,) has the ids. The wanted distribution q has 1 - smoothing on the
    target, and smoothing / (V - 1) on each other token.

    Forward:   p = softmax(z),  so log p_v = z_v - log Σ exp(z).  As q sums to 1,
               loss = -Σ q_v log p_v = log Σ exp(z) - Σ q_v z_v.
    Backward:  the first term's derivative in z_v is p_v, and the second's is q_v, so dz = p - q.
    """
    xp, targets = array_module(logits), checked_targets(logits, targets, smoothing)
    at_target = xp.arange(len(logits)), targets
    everywhere = smoothing / (logits.shape[1] - 1)  # q is this on every token,
    on_target = 1 - smoothing - everywhere  # and this much more on the target

    z = widen(logits) - logits.max(-1, keepdims=True)  # the same p, and exp cannot overflow
    z_target = z[at_target]  # (N,)
    z_sum = row_sum(z)[:, 0] if smoothing else 0  # a token that is ruled out with -inf would give 0 * -inf
    p = xp.exp(z, out=z)
    normaliser = row_sum(p)  # (N, 1)
    p *= 1 / normaliser
    log_normaliser = xp.log(normaliser[:, 0])
    losses = log_normaliser - on_target * z_target - everywhere * z_sum

    dz = p
    dz -= everywhere
    dz[at_target] -= on_target
    return losses, lambda dlosses: (dz * dlosses.reshape(-1, 1),), log_normaliser - z_target


@op
def projected_cross_entropy(
    x: Array, table: Array, targets: Array, smoothing: float = 0.0, summed: bool = True
) -> tuple[Array, Backward, Array]:
    """The same for z = x tableᵀ, and summed over the tokens unless `summed` is False.

    x (N, D) is the decoder's output at the tokens that count, and table (V, D) the embeddings. The logits are
    the largest array in training. Given both steps at once, a fast version need not keep them.
    """
    z, projection_backward = output_logits.raw(x, table)
    losses, loss_backward, unsmoothed = token_cross_entropy.raw(z, targets, smoothing)

    def backward(dloss: Array) -> Grads:
        return projection_backward(*loss_backward(dloss))

    return (losses.sum(), backward, unsmoothed.sum()) if summed else (losses, backward, unsmoothed)
