"""How far a run has come."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Totals:
    """Sums over `count` tokens, or whatever else a task counts: the loss, and any others that it names."""

    sums: dict[str, float] = field(default_factory=dict)
    count: int = 0
    grad_norm: float = 0.0  # of the last update, before clipping

    def __add__(self, later: "Totals") -> "Totals":
        sums = {name: self.sums.get(name, 0) + later.sums.get(name, 0) for name in self.sums | later.sums}
        return Totals(sums, self.count + later.count, later.grad_norm)

    def means(self) -> dict[str, float]:
        return {name: total / self.count for name, total in self.sums.items()}

    @property
    def loss(self) -> float:
        return self.sums["loss"] / self.count


@dataclass
class Progress:
    """Dropout and shuffling follow from these and the seed."""

    step: int = 0
    epoch: int = 0
    batch: int = 0  # the next one of that epoch
    target_tokens: int = 0
    seconds: float = 0.0
    loss_scale: float = 0.0  # fp16 only
    calm_updates: int = 0  # since that scale last changed
    stale_validations: int = 0  # since the best, for `patience`
    best_is_proven: bool = False  # on the whole valid split, so that a sample alone cannot unseat it
    validation_due: bool = False  # if a signal cuts it short, resuming starts with it
    # So that the log, too, goes on as if there had been no break.
    log_window: Totals = field(default_factory=Totals)  # of the steps since the last multiple of log_every
    op_versions: dict[str, list[str]] = field(default_factory=dict)  # as last logged
