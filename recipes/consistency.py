"""Against overfitting: each pair goes through the model twice, and two dropout masks must agree.

This is R-Drop (Liang et al., 2021), with each pass learning from the other's prediction as a fixed target.
It is a task, so the model stays the paper's.

minitransformer train DATA --out RUN --task recipes/consistency.py:Consistent --set consistency=2
minitransformer translate RUN
"""

from typing import Any

import numpy as np

from autograd import Array, Backward, array_module, op
from minitransformer import Model, ops
from minitransformer.data import Batch
from minitransformer.ops.dropout import Key
from minitransformer.tasks import Translation


@op
def disagreement(logits: Array) -> tuple[Array, Backward]:
    """KL(p' ‖ p) + KL(p ‖ p'), summed over N tokens, from both passes' logits z and z' (2, N, V).

    Forward:   the sum is Σ (p - p') (log p - log p'). As p and p' each sum to 1, that is Σ (p - p') (z - z').
    Backward:  with p' as a fixed target, KL(p' ‖ p) is a cross-entropy, so dz = p - p', and dz' = -dz.
    """
    xp, (p, _) = array_module(logits), ops.softmax.raw(logits)
    gap = p[0] - p[1]
    value = xp.einsum("nv,nv->", gap, logits[0] - logits[1])
    return value, lambda dy: (gap * xp.stack([dy, -dy]).reshape(2, 1, 1),)


class Consistent(Translation):
    consistency: float = 2.0  # the weight of the other pass's prediction. The true token's is 1

    def loss(self, model: Model, batch: Batch, key: Key | None) -> Any:
        if key is None:  # in validation there is no dropout, so the passes would be the same
            return super().loss(model, batch, key)
        source, target = (np.vstack([side, side]) for side in batch)
        real = target != self.config.symbols.pad
        logits = model.logits(source, target, key)[model.on_device(real)]  # (2 N, V)
        losses, unsmoothed = ops.token_cross_entropy(logits, target[real], self.config.label_smoothing)
        divergence = disagreement(logits.reshape(2, len(logits) // 2, -1)) / 2
        sums = {"unsmoothed_loss": unsmoothed.sum() / 2, "divergence": divergence}
        return losses.sum() / 2 + self.consistency * divergence, sums
