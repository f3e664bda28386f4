"""What a model keeps of its training data, because translating needs it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

EXTRA_TOKENS = 50  # in the paper, an output may be this much longer than its input (section 6.1)


@dataclass(frozen=True)
class TrainedOn:
    """The defaults serve a model of which nothing is known."""

    languages: tuple[str, str] | None = None
    length_ratio: float = 1.0  # see `longest_output`
    steps: int = 0
    alpha: float = 0.6  # the length penalty: the paper's, unless one was chosen on the valid split
    prefix: tuple[int, ...] = ()  # ids that the model puts before every source, such as T5's instruction
    train_sha256: str | None = None  # the fingerprint of its training data, if that is all it has seen

    @classmethod
    def of(cls, corpus: Any, from_scratch: bool = True) -> "TrainedOn":
        """The ratio leaves a quarter to spare for all but one pair in 1,000: some are always misaligned."""
        split = corpus.split("train")
        rows = np.arange(0, len(split), len(split) // 100_000 + 1)
        source, target = (
            side.offsets[rows + 1] - side.offsets[rows] for side in (split.source, split.target)
        )
        needed = np.quantile((target - EXTRA_TOKENS) / np.maximum(source - 1, 1), 0.999, method="higher")
        ratio = 1.0 if needed <= 1 else round(1.25 * float(needed), 2)
        return cls(corpus.languages, ratio, train_sha256=corpus.fingerprint if from_scratch else None)

    def longest_output(self, source_tokens: int) -> int:
        """The paper's cap, or more where targets are much longer than sources, as when they are in bytes."""
        return min(math.ceil(self.length_ratio * source_tokens), 512) + EXTRA_TOKENS
