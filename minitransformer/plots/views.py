"""The part of a model's attention that one drawing shows."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

from autograd import Array
from minitransformer.system.errors import UserError

Numbers = int | Iterable[int] | None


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
    word_queries: list[int]  # the tokens of the word that is singled out. At most one of the two has any
    word_keys: list[int]

    @property
    def has_word(self) -> bool:
        return bool(self.word_queries or self.word_keys)


def checked_choice(name: str, value: str, choices: Iterable[str]) -> str:
    *others, last = choices
    if value not in (*others, last):
        raise UserError(
            f"there is no {name} {value!r}: choose {' or '.join(filter(None, [', '.join(others), last]))}"
        )
    return value


def checked_numbers(name: str, given: Numbers, count: int) -> list[int]:
    """Layers or heads, each once. None is all of them, and -1 is the last."""
    if given is None:
        return list(range(count))
    numbers: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    cure = (
        f"this model has {count}, so choose from 0 to {count - 1}" if count > 1 else "this model has only 0"
    )
    if not numbers:
        raise UserError(f"no {name} is chosen: {cure}")
    for number in numbers:
        if not isinstance(number, Integral) or not -count <= int(number) < count:
            raise UserError(f"there is no {name} {number!r}: {cure}")
    return list(dict.fromkeys(int(number) % count for number in numbers))
