"""The optimiser that a model's settings name."""

import functools
from collections.abc import Callable
from typing import Any

from minitransformer.model import Config
from minitransformer.training.adam import Adam, AdamW
from minitransformer.training.muon import Muon


def configured_optimiser(config: Config) -> Callable[..., Any]:
    betas: dict[str, Any] = {"beta1": config.beta1, "beta2": config.beta2}
    if config.optimiser == "adam" and not config.weight_decay:
        return functools.partial(Adam, **betas)
    kind = functools.partial(Muon, adam_scale=config.adam_scale) if config.optimiser == "muon" else AdamW
    return functools.partial(kind, weight_decay=config.weight_decay, **betas)
