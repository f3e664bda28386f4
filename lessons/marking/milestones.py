"""In a student's project, make `encode(use, ...)` mean the same as `use.encode(...)`.

A direct call would otherwise miss a borrowed part, and an experiment's change.
"""

import inspect
from collections.abc import Callable
from typing import Any

from marking.toolbox import Branch, Toolbox

MILESTONES = "attend", "encoder_layer", "decoder_layer", "encode", "decode", "train_step", "translate"


class ThroughUse:
    def __init__(self, name: str, own: Callable[..., Any]) -> None:
        self.name, self.own, self._signature = name, own, inspect.signature(own)
        self._count = len(inspect.signature(getattr(Toolbox, name)).parameters)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        call = self._signature.bind(*arguments, **options)
        # The library's part can stand in only if the student has added no argument, and made no weights.
        if len(call.args) == self._count and not call.kwargs:
            use, w, *rest = call.args
            if use.marking != self.name and (isinstance(w, Branch) or w is use.w):
                return getattr(use, self.name)(w, *rest)
        return self.own(*arguments, **options)


def route_calls(milestone: Any) -> None:
    """Do it for the whole file that defines this milestone. Doing it again changes nothing."""
    names = getattr(inspect.unwrap(milestone), "__globals__", {})
    for name in MILESTONES:
        if inspect.isfunction(names.get(name)):
            names[name] = ThroughUse(name, names[name])
