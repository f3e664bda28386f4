"""The learning rate (section 5.3)."""


def learning_rate(step: int, d_model: int, warmup: int, scale: float = 1.0) -> float:
    """Rises in a straight line for `warmup` steps, then falls as 1 / √step. Steps count from 1."""
    return scale * d_model**-0.5 * min(step**-0.5, step * warmup**-1.5)
