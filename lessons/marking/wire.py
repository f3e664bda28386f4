"""Inputs and results as JSON, for pipes and for a pack's recorded cases. Reading it runs no code."""

import json
from typing import Any

import numpy as np

DTYPES = {"b": bool, "i": np.int64, "u": np.int64, "f": float}


def encode(thing: Any) -> str:
    return json.dumps(_plain(thing), separators=(",", ":"))


def decode(text: str | bytes) -> Any:
    return json.loads(text, object_hook=_restored)


def _plain(thing: Any) -> Any:
    if isinstance(thing, np.ndarray):
        return {"<array>": [thing.dtype.kind, thing.shape, thing.ravel().tolist()]}
    if isinstance(thing, tuple):
        return {"<tuple>": [_plain(item) for item in thing]}
    if isinstance(thing, list):
        return [_plain(item) for item in thing]
    if isinstance(thing, dict):
        return {key: _plain(item) for key, item in thing.items()}
    return thing.item() if isinstance(thing, np.generic) else thing


def _restored(plain: dict[str, Any]) -> Any:
    if "<array>" in plain:
        kind, shape, values = plain["<array>"]
        return np.array(values, DTYPES[kind]).reshape(shape)
    return tuple(plain["<tuple>"]) if "<tuple>" in plain else plain
