"""Muon (Jordan et al., 2024): momentum, made orthogonal. Lesson 08 shows why that beats Adam."""

from collections.abc import Iterable, Mapping

from autograd import Array, Tensor, array_module, matmul
from minitransformer.training.adam import AdamW
from minitransformer.training.optimiser import Optimiser, is_decayed, mark_changed
from minitransformer.training.stacks import alike, as_wide, stacked

A, B, C = 3.4445, -4.7750, 2.0315  # from Jordan et al., who chose speed over an exact result
NEWTON_SCHULZ_STEPS = 3


def orthogonalise(x: Array) -> Array:
    """If x = U S Vᵀ, roughly U Vᵀ: the same directions, all at about the same strength.

    With G = x xᵀ, the matrix A x + (B G + C G²) x has the same U and V, and each singular value s has
    become A s + B s³ + C s⁵. Three such steps take any s from 0.02 to 1 close to 1, by products alone.
    x may be a stack of matrices.
    """
    if x.shape[-2] > x.shape[-1]:
        return orthogonalise(x.swapaxes(-1, -2)).swapaxes(-1, -2)  # so that G is the smaller square
    x = x * (1 / ((x * x).sum((-2, -1), keepdims=True) ** 0.5 + 1e-12))  # now no s is over 1
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matmul(x, x.swapaxes(-1, -2))
        x = A * x + matmul(B * gram + C * matmul(gram, gram), x)
    return x


def is_layer_matrix(x: Tensor) -> bool:
    """Is it a linear map, and not a bias, a gain, or a table whose rows are looked up?"""
    return x.ndim == 2 and not (x.is_table or x.name.endswith(("embedding", "positions")))


class Muon(Optimiser):
    """For the layers' matrices. Embeddings, gains and biases are no linear maps, so Adam takes those."""

    adam_scale = 1.0  # Adam's rate, as a share of Muon's

    def __init__(
        self,
        weights: Iterable[Tensor] | Mapping[str, Tensor],
        *,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        adam_scale: float = 1.0,
        **for_adam: float,
    ) -> None:
        super().__init__(weights)
        self.momentum, self.weight_decay = float(momentum), float(weight_decay)
        if adam_scale != 1:  # a checkpoint lists the attributes, and those of format 2 lack this one
            self.adam_scale = float(adam_scale)
        self.velocities = {x: 0 * x.data for x in self.parameters if is_layer_matrix(x)}
        rest = [x for x in self.parameters if not is_layer_matrix(x)]
        self.adam = AdamW(rest, weight_decay=weight_decay, **for_adam) if rest else None

    def step(self, rate: float) -> None:
        def move(matrices: list[Tensor]) -> None:
            weight, gradient = stacked(x.data for x in matrices), stacked(x.grad for x in matrices)
            velocity = self.momentum * stacked(self.velocities[x] for x in matrices) + gradient
            direction = orthogonalise(gradient + self.momentum * velocity)  # Nesterov's look ahead

            # With more outputs than inputs the step is longer, so that outputs move alike at any width.
            rates = [rate * max(1, x.shape[1] / x.shape[0]) ** 0.5 for x in matrices]
            weight *= 1 - rate * self.weight_decay * is_decayed(matrices[0])
            weight -= array_module(weight).asarray(rates, weight.dtype)[:, None, None] * direction
            for n, x in enumerate(matrices):
                as_wide(x.data)[...] = weight[n]
                self.velocities[x] = velocity[n] if velocity[n].shape == x.shape else velocity[n].T

        moving = [x for x in self.velocities if x.requires_grad and x.grad is not None]
        self.for_each(move, alike(moving))
        mark_changed(moving)
        if self.adam:
            self.adam.step(rate * self.adam_scale)
