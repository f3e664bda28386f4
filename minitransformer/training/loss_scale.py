"""fp16 loses gradients under 6e-8 and overflows at 65,504. So each token's loss is multiplied by a scale."""

from minitransformer.training.progress import Progress

FIRST_SCALE, LEAST_SCALE, MOST_SCALE = 2.0**8, 2.0**-8, 2.0**14
CALM_UPDATES = 1000


class LossScale:
    """It halves at an overflow, and doubles after a calm spell. Powers of 2 change no digit."""

    def __init__(self, progress: Progress, precision: str) -> None:
        self.progress = progress  # the scale is kept there, so that it resumes
        if precision == "fp16":
            progress.loss_scale = progress.loss_scale or FIRST_SCALE
        self.value = progress.loss_scale if precision == "fp16" else 0.0  # 0: none

    def wants_retry(self, all_finite: bool, loss_finite: bool) -> bool:
        """Take note of a backward pass. After an overflow the same batch runs again, so no update is lost."""
        progress = self.progress
        if not self.value:
            return False
        if all_finite:
            progress.calm_updates = progress.calm_updates + 1 if self.value == progress.loss_scale else 0
            if progress.calm_updates >= CALM_UPDATES:
                self.value, progress.calm_updates = min(2 * self.value, MOST_SCALE), 0
            progress.loss_scale = self.value
            return False
        again = loss_finite and self.value > LEAST_SCALE
        self.value = self.value / 2 if again else progress.loss_scale
        return again
