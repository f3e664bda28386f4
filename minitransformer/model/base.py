"""What training and decoding ask of any model."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from autograd import Array, Module, Tensor
from minitransformer import ops
from minitransformer.model import config as settings
from minitransformer.model.devices import open_device
from minitransformer.model.trained_on import TrainedOn
from minitransformer.model.weights import Init, Weights
from minitransformer.ops.dropout import Key
from minitransformer.system.device import CPU, Device
from minitransformer.system.errors import UserError
from minitransformer.system.machine import require_memory

UNKNOWN, PAD, START = 1, 0, 2


class Loss(NamedTuple):
    """Sums over the real target tokens, in nats."""

    smoothed: Tensor
    unsmoothed: Array
    tokens: int


class Model(Module):
    """A subclass needs only `build` and `logits`. The Transformer also has quicker ways to do the rest.

    Token ids are NumPy integer arrays, padded on the right with PAD. They stay on the host, even for a GPU.
    """

    Config = settings.Config  # a subclass of this adds settings
    has_source = True  # a language model has none: it is given only end symbols there, and ignores them
    never_written: tuple[int, ...] = PAD, UNKNOWN, START  # by a search

    def __init__(
        self,
        config: settings.Config,
        weights: Mapping[str, Array] | None = None,
        dtype: Any = np.float32,
        device: str | Device = "cpu",
        init: Init | None = None,
    ) -> None:
        """Weights come from `weights` if given, or else from `config.seed`."""
        if isinstance(device, str):  # a loop of one's own has no loss scaling
            device = open_device(device, config.precision, scales_loss=False)
        self.config: Any = self.Config.of(config.to_dict())
        self.device, self.trained_on = device, TrainedOn()
        count = self.count_parameters(self.config)
        require_memory(2 * count * np.dtype(dtype).itemsize, f"a model of {count:,} parameters")
        self.build(self.config, init or Init(config.seed, dtype))
        self._weights = Weights(self.named_parameters(), dtype, device)
        if weights is not None:
            self._weights.assign(weights)

    def build(self, config: Any, init: Init) -> None:
        """Make the parameters and the layers, as attributes."""
        raise UserError(f"{type(self).__name__} needs a method build(self, config, init)")

    def logits(self, source: Array, target: Array, key: Key | None = None) -> Tensor:
        """(B, T, V): at position t, the scores for target[t] given the source and target[:t]."""
        raise UserError(f"{type(self).__name__} needs a method logits(self, source, target, key=None)")

    def loss(self, source: Array, target: Array, key: Key | None = None) -> Loss:
        """The loss of predicting each real token of `target`. A key turns dropout on."""
        real, size, smoothing = target != PAD, self.config.vocab_size, self.config.label_smoothing
        logits = self.logits(source, target, key)[self.on_device(real)].astype(self._weights.data.dtype)
        log_p = logits - ops.log_sum_exp(logits)  # (N, V)
        right = log_p[self.on_device(np.arange(len(log_p))), self.on_device(target[real])].sum()
        smoothed = -(1 - smoothing) * right - smoothing / (size - 1) * (log_p.sum() - right)
        return Loss(smoothed, -right.data, len(log_p))

    def loss_from(self, x: Tensor, table: Tensor, target: Array) -> Loss:
        """The same, but quicker, where the logits are x (B, T, D) times the transpose of a table."""
        real = np.flatnonzero(target != PAD)
        x = x.reshape(target.size, -1)  # (B * T, D)
        if len(real) < target.size:
            x = x[self.on_device(real)]  # (N, D): padding gets no logits
        smoothed, unsmoothed = ops.projected_cross_entropy(
            x, table, target.ravel()[real], self.config.label_smoothing
        )
        return Loss(smoothed, unsmoothed, len(real))

    def first_state(self, source: Array, cached: bool = True) -> Any:
        """What `step` needs, with a row for each hypothesis. A search takes `state[rows]` to reorder them."""
        return Prefixes(source, source[:, :0])

    def step(self, state: Any, last_tokens: Array) -> tuple[Array, Any]:
        """The logits (N, V) of each hypothesis's next token, and the new state."""
        inputs = np.column_stack([state.inputs, last_tokens])
        target = np.roll(inputs, -1, axis=1)  # the start symbol goes to the one place that is never read
        return self.logits(state.source, target).data[:, -1].copy(), Prefixes(state.source, inputs)

    def read(self, state: Any, tokens: Array) -> Any:
        """The state after a step for each column of tokens (N, T), such as a prompt's."""
        for column in tokens.T:
            _, state = self.step(state, column)
        return state

    def instruction(self, languages: tuple[str, str]) -> str:
        """For a model that must be told what to do: the text whose ids become `trained_on.prefix`."""
        return ""

    def attention_weights(self, source: Array, target: Array) -> dict[str, Array]:
        """(B, H, queries, keys) for every layer, under names such as "decoder.0.cross_attention"."""
        return {}

    @property
    def weights(self) -> Weights:
        """The parameters in flat buffers. Any that were added or replaced since are gathered in."""
        if not self._weights.holds(self.parameters()):
            self._weights = Weights(self.named_parameters(), self._weights.data.dtype, self.device)
        return self._weights

    @property
    def parameter_count(self) -> int:
        return self.weights.data.size

    @classmethod
    def count_parameters(cls, config: settings.Config) -> int:
        """With no memory for them. An absurd depth is estimated from one layer and two, to answer at once."""
        for key in ("layers", *settings.DEPTHS):
            if (depth := getattr(config, key)) > 1000:
                one, two = (cls.count_parameters(config.of(config.to_dict() | {key: n})) for n in (1, 2))
                return one + (depth - 1) * (two - one)
        return sum(map(math.prod, cls.parameter_shapes(config).values()))

    @classmethod
    def parameter_shapes(cls, config: settings.Config) -> dict[str, tuple[int, ...]]:
        outline = cls.__new__(cls)
        outline.config, outline.device = config, CPU
        outline.build(config, Init(0, shapes_only=True))
        return {name: parameter.shape for name, parameter in outline.named_parameters().items()}

    @property
    def context_length(self) -> int:
        """In a source or a target."""
        return self.config.max_positions if self.config.positions == "learned" else sys.maxsize

    def on_device(self, array: Array) -> Array:
        return self.device.xp.asarray(array)

    @classmethod
    def is_built_in(cls) -> bool:
        """The tests vouch for those, so they need no trial."""
        return cls.__module__.startswith("minitransformer.")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__dataclass_fields__" not in vars(cls.Config):  # or its new settings would be ignored
            dataclasses.dataclass(frozen=True)(cls.Config)


@dataclasses.dataclass
class Prefixes:
    """The plainest state of a search: each hypothesis's source, and the tokens so far."""

    source: Array
    inputs: Array

    def __getitem__(self, rows: Array) -> "Prefixes":
        return Prefixes(self.source[rows], self.inputs[rows])
