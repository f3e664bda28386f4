"""What the lab's model can learn. An example is a source and its right output, as lists of tokens."""

import random
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from lab.settings import TEXT
from minitransformer import DecoderOnly, Transformer, UserError
from minitransformer.data import toy

Tokens = list[str]
Example = tuple[Tokens, Tokens]

DIGITS = 8
MOST_WORDS = 9  # a longer sentence would be slow to learn
PROMPT, CONTINUATION = 8, 16  # characters


class Task(NamedTuple):
    title: str
    draw: Callable[[random.Random], Example]
    split: Callable[[str], Tokens]
    space: str  # between tokens, when they are shown
    model: type[Transformer | DecoderOnly] = Transformer


def rearranging(order: Callable[[Tokens], Iterable[str]]) -> Callable[[random.Random], Example]:
    def draw(rng: random.Random) -> Example:
        digits = rng.choices("0123456789", k=DIGITS)
        return digits, list(order(digits))

    return draw


def signs(text: str) -> Tokens:
    return re.findall(r"[^\s,]", text)


def words(text: str) -> Tokens:
    return re.findall(r"[^\s,.]+", text.lower())


def sentence(rng: random.Random) -> Example:
    english, german = map(words, toy.sentence(rng))
    return (english, german) if len(english) <= MOST_WORDS else sentence(rng)


def passage(rng: random.Random) -> Example:
    if len(TEXT) < PROMPT + CONTINUATION:
        raise UserError(f"TEXT, in settings.py, needs at least {PROMPT + CONTINUATION} characters")
    start = rng.randint(0, len(TEXT) - PROMPT - CONTINUATION)
    characters = list(TEXT[start : start + PROMPT + CONTINUATION])
    return characters[:PROMPT], characters[PROMPT:]


TASKS = {
    "reverse": Task("Reverse 8 digits", rearranging(reversed), signs, " "),
    "sort": Task("Sort 8 digits", rearranging(sorted), signs, " "),
    "translate": Task("Translate a toy grammar", sentence, words, " "),
    "text": Task("Go on with a text", passage, list, "", DecoderOnly),
}
