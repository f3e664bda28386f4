"""Speed for Muon: matrices of one size move together, as a stack. Each moves just as it would alone."""

from collections import defaultdict
from collections.abc import Iterable

from autograd import Array, Tensor, array_module
from minitransformer.training.optimiser import block_size, is_decayed


def as_wide(matrix: Array) -> Array:
    return matrix.T if len(matrix) > matrix.shape[1] else matrix


def stacked(matrices: Iterable[Array]) -> Array:
    """(N, rows, columns), with each matrix made wide. One alone is not copied."""
    first, *others = map(as_wide, matrices)
    return array_module(first).stack([first, *others]) if others else first[None]


def alike(matrices: list[Tensor]) -> list[list[Tensor]]:
    """Groups that can move as one stack. Matrix by matrix, a GPU would mostly wait for Python."""
    groups = defaultdict(list)
    for x in matrices:
        groups[*sorted(x.shape), x.data.dtype, is_decayed(x)].append(x)
    counts = [max(1, block_size(group[0].data) // group[0].size) for group in groups.values()]
    pairs = zip(groups.values(), counts, strict=True)
    return [group[start : start + count] for group, count in pairs for start in range(0, len(group), count)]
