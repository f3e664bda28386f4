"""From a published model's files to our classes."""

from collections.abc import Iterator
from contextlib import contextmanager

from autograd import Array
from minitransformer.data import Vocabulary
from minitransformer.model import Config, Model
from minitransformer.pretrained import hub
from minitransformer.pretrained.gpt2 import GPT2
from minitransformer.pretrained.t5 import T5
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

FAMILIES: dict[str, type[T5 | GPT2]] = {"t5": T5, "gpt2": GPT2}  # by the published `model_type`

# What `train --init-from` starts with. Each family has its own lr_scale.
FINE_TUNING = {
    "label_smoothing": 0.0, "batch_tokens": 512, "clip_norm": 1.0, "schedule": "flat", "warmup": 20,
    "cooldown": 0.5, "steps": 500, "valid_every": 250, "save_every": 250, "keep_checkpoints": 2,
}  # fmt: skip


def family_of(path: PathLike) -> type[T5 | GPT2]:
    if (name := str(hub.read_config(path).get("model_type"))) not in FAMILIES:
        raise UserError(f"{path} has the architecture {name}: give a model of {' or '.join(FAMILIES)}")
    return FAMILIES[name]


def read_config(path: PathLike, kind: type[Model]) -> Config:
    theirs = hub.read_config(path)
    with _whole(path):
        settings = family_of(path).settings_from(theirs) | {"vocab_size": theirs["vocab_size"]}
    return kind.Config.of(FINE_TUNING | settings)


def read_vocabulary(path: PathLike) -> Vocabulary:
    family_of(path)
    return hub.read_vocabulary(path, hub.read_config(path).get("vocab_size", 0))


def read_weights(path: PathLike, config: Config) -> dict[str, Array]:
    order = read_vocabulary(path).order  # type: ignore[attr-defined]
    with _whole(path):
        return family_of(path).weights_from(hub.read_weights(path), config, order)  # type: ignore[arg-type]


@contextmanager
def _whole(path: PathLike) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"{path} is not a whole {family_of(path).__name__}: it lacks {error}") from None
