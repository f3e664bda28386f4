"""What any model offers: its weights, its logits, and the likelihood of a target under them."""

import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from autograd import Array, Tensor, concatenate
from minitransformer import ops
from minitransformer.model import config as settings
from minitransformer.model import fused
from minitransformer.model.adapters import add_adapters
from minitransformer.model.checks import CheckedModel, is_tested
from minitransformer.model.devices import open_device
from minitransformer.model.forward_pass import added_losses
from minitransformer.model.sampled_softmax import Sample
from minitransformer.model.states import Prefixes, State
from minitransformer.model.trained_on import TrainedOn
from minitransformer.model.weights import Init, Weights
from minitransformer.ops.dropout import Key
from minitransformer.system.device import CPU, Device
from minitransformer.system.errors import UserError
from minitransformer.system.machine import require_memory

MOST_COUNTED = 1000  # layers. An outline of more would be slow to build


class Loss(NamedTuple):
    """Sums over the real target tokens, in nats."""

    smoothed: Tensor
    unsmoothed: Array
    tokens: int


class Model(CheckedModel):
    """A subclass needs only `build` and `logits`.

    Token ids are NumPy integer arrays, padded on the right. They stay on the host, even for a GPU.
    """

    Config = settings.Config  # a subclass of this adds settings
    token_chances: Array | None = None  # (V,) for the sampled softmax. A task sets them, from its data
    origin: str | None = None  # in a run, the model of --init-from
    suits_fp16 = True  # False if its activations may pass 65,504. A card without bf16 then uses fp32

    def __init__(
        self,
        config: settings.Config,
        weights: Mapping[str, Array] | None = None,
        dtype: Any = np.float32,
        device: str | Device = "cpu",
        init: Init | None = None,
    ) -> None:
        """Weights come from `weights` if given, or else from `config.seed`."""
        if isinstance(device, str):  # a user's own loop has no loss scaling, so fp16 would lose gradients
            device = open_device(device, config.precision, suits_fp16=False)
        self.config: Any = self.Config.of(config.to_dict())
        self.device, self.trained_on = device, TrainedOn()
        count = self.count_parameters(self.config)
        require_memory(2 * count * np.dtype(dtype).itemsize, f"a model of {count:,} parameters")
        self.build(self.config, init or Init(config.seed, dtype))
        if config.lora_rank:
            self.adapters = add_adapters(self.named_parameters(), config.lora_rank, config.seed)
        self._weights = Weights(self.named_parameters(), dtype, device)
        if weights is not None:
            self._weights.assign(weights)

    def build(self, config: Any, init: Init) -> None:
        """Make the parameters and the layers, as attributes."""
        raise UserError(f"{type(self).__name__} needs a method build(self, config, init)")

    def logits(self, source: Array, target: Array, key: Key | None = None) -> Tensor:
        """(B, T, V): at position t, the scores for target[t] given the source and target[:t]."""
        raise UserError(f"{type(self).__name__} needs a method logits(self, source, target, key=None)")

    @fused.cross_entropy
    def cross_entropy(
        self,
        source: Array,
        target: Array,
        key: Key | None,
        counted: Array,
        *,
        smoothing: float,
        summed: bool,
        sample: Sample | None = None,
    ) -> tuple[Tensor, Array]:
        """Of the tokens where `counted` (B, T) is True: with smoothing, and as a plain array without it."""
        logits = self.logits(source, target, key).reshape(target.size, -1)  # (B * T, V)
        labels = (target * counted).ravel()
        if sample:
            logits = logits[:, self.on_device(sample.tokens)] + sample.corrections
            labels = sample.places_of(labels)
        losses, unsmoothed = ops.token_cross_entropy(logits, labels, smoothing)
        rows = self.on_device(np.flatnonzero(counted))
        return (losses[rows].sum(), unsmoothed[rows].sum()) if summed else (losses[rows], unsmoothed[rows])

    def log_probabilities(
        self, source: Array, target: Array, key: Key | None = None, mask: Array | None = None
    ) -> Tensor:
        """(B, T): that of each token of `target`. It is 0 at padding, and where `mask` (B, T) is False."""
        counted = (target != self.config.symbols.pad) & (True if mask is None else mask.astype(bool))
        losses, _ = self.cross_entropy(source, target, key, counted, smoothing=0.0, summed=False)
        places = counted.cumsum().reshape(counted.shape) * counted  # from 1, and 0 for those left out
        return concatenate([self.on_device(np.zeros(1, losses.dtype)), -losses])[self.on_device(places)]

    def loss(self, source: Array, target: Array, key: Key | None = None) -> Loss:
        """The paper's loss, over the real tokens of `target`, and any terms that layers add."""
        real, smoothing = target != self.config.symbols.pad, self.config.label_smoothing
        sample = None
        if key and self.token_chances is not None:  # only in training
            sample = Sample.draw(self.token_chances, target[real], key)
        with added_losses() as terms:
            smoothed, unsmoothed = self.cross_entropy(
                source, target, key, real, smoothing=smoothing, summed=True, sample=sample
            )
        return Loss(sum(terms.values(), smoothed), unsmoothed, int(real.sum()))

    def first_state(self, source: Array, cached: bool = True) -> State:
        """Where a search for the targets of these sources starts."""
        return Prefixes(source, source[:, :0])

    def step(self, state: State, last_tokens: Array) -> tuple[Array, State]:
        """The logits (N, V) of each hypothesis's next token, and the new state."""
        return state.step(self, last_tokens)

    def instruction(self, languages: tuple[str, str]) -> str:
        """For a model that must be told what to do: the text whose ids become `trained_on.prefix`."""
        return ""

    def attention_weights(self, source: Array, target: Array) -> dict[str, Array]:
        """(B, H, queries, keys) for every layer, under names such as "decoder.0.cross_attention"."""
        return {}

    @property
    def weights(self) -> Weights:
        """The parameters by name. Any that were added, replaced or frozen since are gathered again."""
        named = self.named_parameters()
        if not (self._weights.holds([*named.values()]) and {*named.values()} == {*self._weights.values()}):
            self._weights = Weights(named, self._weights.data.dtype, self.device)
        return self._weights

    @property
    def parameter_count(self) -> int:
        return sum(parameter.size for parameter in self.parameters())

    @classmethod
    def count_parameters(cls, config: settings.Config) -> int:
        """It allocates none of them. For very many layers, it extrapolates from one layer and two."""
        for key in ("layers", *settings.DEPTHS):
            if (depth := getattr(config, key)) > MOST_COUNTED:
                one, two = (cls.count_parameters(config.of(config.to_dict() | {key: n})) for n in (1, 2))
                return one + (depth - 1) * (two - one)
        return sum(map(math.prod, cls.parameter_shapes(config).values()))

    @classmethod
    def parameter_shapes(cls, config: settings.Config) -> dict[str, tuple[int, ...]]:
        return {name: parameter.shape for name, parameter in cls._outline(config).named_parameters().items()}

    @classmethod
    def blank(cls, config: settings.Config, device: Device) -> Self:
        """For weights that are about to be replaced. Only a user's code may need its random numbers."""
        if max(config.depths) <= MOST_COUNTED and is_tested(cls._outline(config)):
            return cls(config, device=device, init=Init(0, shapes_only=True))
        return cls(config, device=device)

    @classmethod
    def _outline(cls, config: settings.Config) -> Self:
        outline = cls.__new__(cls)
        outline.config, outline.device = config, CPU
        outline.build(config, Init(0, shapes_only=True))
        return outline

    @property
    def context_length(self) -> int:
        """The most tokens in a source or a target."""
        return self.config.max_positions if self.config.positions == "learned" else sys.maxsize

    def on_device(self, array: Array) -> Array:
        return self.device.xp.asarray(array)
