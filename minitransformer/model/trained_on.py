"""What a model keeps of its training data, because translating needs it."""

import math
from dataclasses import dataclass

EXTRA_TOKENS = 50  # in the paper, an output may be this much longer than its input (section 6.1)
LONGEST_OUTPUT = 512  # tokens, not counting the extra ones


@dataclass(frozen=True)
class TrainedOn:
    """The defaults serve a model of which nothing is known."""

    languages: tuple[str, str] | None = None
    length_ratio: float = 1.0  # see `longest_output`
    steps: int = 0
    alpha: float = 0.6  # the length penalty: the paper's, unless one was chosen on the valid split
    prefix: tuple[int, ...] = ()  # ids that the model puts before every source, such as T5's instruction
    train_sha256: str | None = None  # the fingerprint of its training data, if that is all it has seen

    def longest_output(self, source_tokens: int) -> int:
        """The paper's cap, or more where targets are much longer than sources, as when they are in bytes."""
        return min(math.ceil(self.length_ratio * source_tokens), LONGEST_OUTPUT) + EXTRA_TOKENS
