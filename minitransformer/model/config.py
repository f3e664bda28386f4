"""Every setting of a model and of its training, and the presets."""

import dataclasses
import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from minitransformer.system.errors import UserError

PRESETS: dict[str, dict[str, Any]] = {
    "toy": {
        "layers": 2, "d_model": 64, "d_ff": 128, "heads": 4, "dropout": 0.0,
        "batch_tokens": 768, "warmup": 150, "lr_scale": 0.4, "cooldown": 0.3,
        "steps": 900, "valid_every": 300, "save_every": 100,
    },
    "tiny": {
        "layers": 4, "d_model": 128, "d_ff": 256, "heads": 4, "dropout": 0.15,
        "batch_tokens": 2048, "warmup": 600, "lr_scale": 0.8, "cooldown": 0.4,
        "steps": 5000, "valid_every": 1000, "save_every": 200,
    },
    "base": {},
    "big": {
        "d_model": 1024, "d_ff": 4096, "heads": 16, "dropout": 0.3,
        "steps": 300_000, "save_every": 600, "keep_checkpoints": 20,
    },
}  # fmt: skip

# Two models can exchange weights only if they agree on these.
ARCHITECTURE = (
    "vocab_size", "layers", "d_model", "d_ff", "heads", "d_k", "d_v", "positions", "max_positions", "norm",
)  # fmt: skip

_CHOICES = {
    "positions": ("sinusoidal", "learned"),
    "norm": ("post", "pre"),
    "precision": ("auto", "fp32", "tf32", "bf16", "fp16"),
}
_MAY_BE_ZERO = ("d_k", "d_v", "piece_tokens", "seed", "valid_every", "save_every")


@dataclass(frozen=True)
class Config:
    """The defaults are the paper's base model (sections 3 and 5)."""

    vocab_size: int = 37_000
    layers: int = 6  # in the encoder, and again in the decoder
    d_model: int = 512
    d_ff: int = 2048
    heads: int = 8
    d_k: int = 0  # 0 becomes d_model / heads
    d_v: int = 0
    positions: str = "sinusoidal"
    max_positions: int = 512  # rows in the table of learned positions
    norm: str = "post"

    dropout: float = 0.1
    attention_dropout: float = 0.0
    label_smoothing: float = 0.1
    batch_tokens: int = 25_000  # real target tokens in an update
    piece_tokens: int = 0  # the most in one forward pass, padding included. 0 suits the device
    warmup: int = 4000
    lr_scale: float = 1.0
    cooldown: float = 0.0  # the share of a run over which the learning rate fades out
    seed: int = 0
    precision: str = "auto"  # on a GPU. A CPU always computes in fp32

    steps: int = 100_000  # where a run stops when it is given no limit
    log_every: int = 1
    valid_every: int = 1500  # 0: never
    save_every: int = 1500  # 0: only when the run stops
    keep_checkpoints: int = 5

    def __post_init__(self) -> None:
        for key in _TYPES:
            object.__setattr__(self, key, _checked(key, getattr(self, key)))
        for key in ("d_k", "d_v"):
            if getattr(self, key) == 0:
                if self.d_model % self.heads:
                    raise UserError(
                        f"heads={self.heads} does not divide d_model={self.d_model}: "
                        "choose a number that does, or set both d_k and d_v"
                    )
                object.__setattr__(self, key, self.d_model // self.heads)

    @classmethod
    def preset(cls, name: str, /, **settings: Any) -> "Config":
        """A preset with some settings changed: `Config.preset("tiny", vocab_size=8000)`."""
        if name not in PRESETS:
            raise UserError(f"there is no preset {name!r}. {_suggest(name, PRESETS)}")
        return cls(**PRESETS[name] | checked_settings(settings))

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """{key: (this value, the other's)} wherever the two disagree."""
        theirs = other.to_dict()
        return {key: (mine, theirs[key]) for key, mine in self.to_dict().items() if mine != theirs[key]}


_TYPES: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(Config)}


def checked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with their proper types. Values may be text, as from a command line."""
    for key in settings:
        if key not in _TYPES:
            raise UserError(f"there is no setting {key!r}. {_suggest(key, _TYPES)}")
    return {key: _checked(key, value) for key, value in settings.items()}


def _checked(key: str, value: Any) -> Any:
    if key in _CHOICES:
        if value not in _CHOICES[key]:
            raise UserError(f"{key} must be {' or '.join(_CHOICES[key])}, not {value!r}")
        return value
    number = _as_number(value)
    if _TYPES[key] is int:
        least = 0 if key in _MAY_BE_ZERO else 2 if key == "vocab_size" else 1
        valid, wanted = least <= number < 2**63 and number % 1 == 0, f"a whole number, {least} or more"
    elif key == "lr_scale":
        valid, wanted = 0 < number < math.inf, "a number above 0"
    else:
        valid, wanted = 0 <= number < 1, "at least 0 and below 1, such as 0.1"
    if not valid:
        raise UserError(f"{key} must be {wanted}, not {value!r}")
    return _TYPES[key](number)


def _as_number(value: Any) -> float:
    """NaN, which is in no range, for anything that is not a number."""
    if isinstance(value, bool) or not isinstance(value, str | Real):
        return math.nan
    try:
        return int(value) if isinstance(value, Integral) or str(value).isdigit() else float(value)  # type: ignore[arg-type]
    except ValueError:
        return math.nan


def _suggest(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=0)[0]
    return f"The nearest is {nearest!r}"
