"""What belongs to one forward pass. A model keeps nothing between calls, so threads can share it."""

import functools
import inspect
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from autograd import Array, Module, Tensor, no_grad, to_host
from autograd.arrays import widen
from minitransformer.model.cache import NoCache
from minitransformer.ops.dropout import Key

_added_losses: ContextVar[dict[str, Tensor] | None] = ContextVar("added_losses", default=None)


@dataclass
class Pass:
    key: Key | None = None  # turns dropout on
    cache: NoCache = field(default_factory=NoCache)  # in decoding, a Cache
    attention: dict[Module, Array] | None = None  # if it is given, each attention's weights go here
    padding_mask: Array | None = None  # (B, T) on the host, True at x's real tokens. None: all are real
    sites: Iterator[int] = field(default_factory=itertools.count, repr=False)

    def next_key(self) -> Key | None:
        """Another key for each place that uses dropout."""
        return None if self.key is None else (*self.key, next(self.sites))

    def add_loss(self, name: str, term: Tensor) -> None:
        """Add to the loss, as a router's balance does. Like the loss, the term is a sum over the batch."""
        if (terms := _added_losses.get()) is not None:
            terms[name] = terms[name] + term if name in terms else term

    @property
    def is_recording_attention(self) -> bool:
        return self.attention is not None

    def record_attention(self, layer: Module, weights: Array) -> None:
        if self.attention is not None:
            self.attention[layer] = weights

    def call(self, part: Any, x: Tensor, *more: Any) -> Tensor:
        """part(x, run, *more), or part(x) if x is all that it takes, as with FeedForward."""
        return part(x) if not more and _needs_only_x(type(part).__call__) else part(x, self, *more)


@functools.cache
def _needs_only_x(call: Any) -> bool:
    others = list(inspect.signature(call).parameters.values())[2:]  # after self and x
    is_required = (
        other.default is other.empty and other.kind is other.POSITIONAL_OR_KEYWORD for other in others
    )
    return not any(is_required) and all(other.name != "run" for other in others)


@contextmanager
def added_losses() -> Iterator[dict[str, Tensor]]:
    """Gathers by name what this thread's passes add to the loss. In nested blocks, the outermost gets all."""
    terms: dict[str, Tensor] = {}
    outer = _added_losses.get()
    token = _added_losses.set(terms if outer is None else outer)
    try:
        yield terms
    finally:
        _added_losses.reset(token)


def recorded_attention(model: Any, source: Array, target: Array) -> dict[str, Array]:
    found: dict[Module, Array] = {}
    with no_grad():
        model.hidden_states(source, target, Pass(attention=found))
    return {
        f"{stack}.{number}.{name}": to_host(widen(Tensor(found[sublayer.function]).data))
        for stack in ("encoder", "decoder")
        if hasattr(model, stack)
        for number, layer in enumerate(getattr(model, stack).layers)
        for name, sublayer in vars(layer).items()
        if found.get(getattr(sublayer, "function", model)) is not None
    }
