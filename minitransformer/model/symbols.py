"""The token ids that have a meaning of their own."""

from typing import NamedTuple

NO_TOKEN = -1  # the id of a symbol that a vocabulary lacks


class Symbols(NamedTuple):
    """A vocabulary knows its own, and a model keeps them in its settings. The defaults are ours."""

    pad: int = 0  # fills a row of a batch. It is in no text, so GPT-2, which has none, pads with NO_TOKEN
    unknown: int = 1
    start: int = 2  # the decoder's first input
    end: int = 3  # ends a sentence, and separates documents
    other_ends: tuple[int, ...] = ()  # a published model may stop at several
    suppressed: tuple[int, ...] = (0, 1, 2)  # no search may write these

    @property
    def ends(self) -> tuple[int, ...]:
        return self.end, *self.other_ends


OUR_SYMBOLS = Symbols()
