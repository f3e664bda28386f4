"""The part of a model's attention that one drawing shows."""

from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Any, NamedTuple

from autograd import Array
from minitransformer.system.errors import UserError


class Kind(NamedTuple):
    sublayer: str  # its name in the model, given the layer's number
    title: str
    queries: str
    keys: str
    predicts: bool  # a query is labelled with the token that it predicts, not with the one that it read


KINDS = {
    "encoder": Kind("encoder.{}.self_attention", "Encoder self-attention", "source token", "source", False),
    "decoder": Kind(
        "decoder.{}.self_attention", "Decoder self-attention", "token being predicted", "output so far", True
    ),
    "cross": Kind("decoder.{}.cross_attention", "Cross-attention", "token being predicted", "source", True),
}
LANGUAGE_MODEL_KINDS = {
    "decoder": Kind("decoder.{}.self_attention", "Self-attention", "token", "tokens up to itself", False)
}


class View(NamedTuple):
    kind: str
    about: Kind
    weights: Array  # (layers, H, queries, keys): all of them, whichever are chosen
    queries: list[str]
    keys: list[str]
    layers: list[int]
    heads: list[int]
    word_queries: list[int]  # the tokens of the highlighted word, among the queries or else among the keys
    word_keys: list[int]

    @property
    def has_word(self) -> bool:
        return bool(self.word_queries or self.word_keys)


def checked_choice(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        *others, last = choices
        listed = f"{', '.join(others)} or {last}" if others else last
        raise UserError(f"there is no {name} {value!r}: choose {listed}")
    return value


def checked_numbers(name: str, given: int | Iterable[int] | None, count: int) -> list[int]:
    """The chosen layers or heads, without repeats. None means all of them, and -1 the last."""
    if given is None:
        return list(range(count))
    numbers: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    hint = f"has {count}, so choose from 0 to {count - 1}" if count > 1 else "has only 0"
    if not numbers:
        raise UserError(f"no {name} is chosen: this model {hint}")
    for number in numbers:
        if not isinstance(number, Integral) or not -count <= int(number) < count:
            raise UserError(f"there is no {name} {number!r}: this model {hint}")
    return list(dict.fromkeys(int(number) % count for number in numbers))
