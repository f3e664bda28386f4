"""The rules by which a training pair is dropped. Only WMT14 is held to all of them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from autograd import Array
from minitransformer.data.symbols import MAX_SENTENCE_TOKENS

MOST_RATIO, RATIO_SLACK = 1.5, 5  # the slack, in tokens, spares short sentences

EMPTY = "empty side"
NOT_TEXT = "not UTF-8 text"
COPY = "same on both sides"
ENGLISH = "English on both sides"
TOO_LONG = f"over {MAX_SENTENCE_TOKENS} tokens"
UNEVEN = f"length ratio over {MOST_RATIO}"  # most such pairs are misaligned
RULES = EMPTY, NOT_TEXT, COPY, ENGLISH, TOO_LONG, UNEVEN  # in the order in which they are tried

# Frequent words of one language that the other two do not have.
_COMMON_WORDS = {
    "en": "the and of to is that for with are this you it be from by have",
    "de": "der die das und ist von zu den dem mit nicht ein eine für auf im sich sie wir wird",
    "fr": "le la les de et est un une du que qui dans pour en au à sur pas nous vous",
}
_COMMON = {language: frozenset(words.split()) for language, words in _COMMON_WORDS.items()}


def fault_in_text(english: str, other: str, language: str) -> str | None:
    """The first rule that fits, if any. Both have been through `clean`. `language` is the other's."""
    if not english or not other:
        return EMPTY
    if "\0" in english or "\0" in other:
        return NOT_TEXT
    if english == other:
        return COPY
    if " the " in other or " and " in other or " to " in other:  # spares nearly all lines the next test
        words = set(other.lower().split())
        if len(words & _COMMON["en"]) >= 3 and not words & _COMMON[language]:
            return ENGLISH
    return None


def check_lengths(lengths: Array, rules: Sequence[str]) -> tuple[Array, Counter[str]]:
    """Which pairs to keep, and how many each rule drops. `lengths` is in tokens, as (pairs, sides)."""
    shorter, longer = lengths.min(1), lengths.max(1)
    fits = {TOO_LONG: longer > MAX_SENTENCE_TOKENS, UNEVEN: longer > MOST_RATIO * shorter + RATIO_SLACK}
    kept, dropped = np.ones(len(lengths), bool), Counter[str]()
    for rule in rules:
        dropped[rule] = int((fits[rule] & kept).sum())
        kept &= ~fits[rule]
    return kept, +dropped  # without the zeros
