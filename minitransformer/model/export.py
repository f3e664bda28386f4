"""A model as CTranslate2 stores it, so that it can be served without this package."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from autograd import Array
from minitransformer.data.symbols import PAD, START, UNKNOWN
from minitransformer.model import Config
from minitransformer.model.files import load_model
from minitransformer.model.positions import sinusoids
from minitransformer.ops.layer_norm import EPSILON
from minitransformer.system import writing
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

POSITIONS = 1024  # CTranslate2 cuts its input to this length
NEVER = -1e4  # as a logit. It still fits if the model is run in fp16


def export_ctranslate2(model: PathLike, out: PathLike) -> None:
    """Write a folder for `ctranslate2.Translator`, with the SentencePiece model in it."""
    transformer, vocabulary = load_model(model)
    config = transformer.config
    if not config.heads * config.d_k == config.heads * config.d_v == config.d_model:
        raise UserError(
            f"CTranslate2's heads are d_model / heads wide, and this model has d_model={config.d_model}, "
            f"heads={config.heads}, d_k={config.d_k} and d_v={config.d_v}: train one with d_k and d_v unset"
        )
    try:
        from ctranslate2.specs import TransformerSpec
    except ImportError:
        raise UserError("exporting needs CTranslate2: run `pip install ctranslate2`") from None

    spec = TransformerSpec.from_config(config.layers, config.heads, pre_norm=config.norm == "pre")
    _fill(spec, config, transformer.weights.on_host())
    pieces = vocabulary.pieces(range(len(vocabulary)))
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.add_source_eos, spec.config.layer_norm_epsilon = True, EPSILON
    spec.validate()
    spec.optimize()  # stores the tied matrix once
    with writing.new_folder(Path(out)) as folder:
        spec.save(str(folder))
        vocabulary.save(folder)


def _fill(spec: Any, config: Config, weights: Mapping[str, Array]) -> None:
    def norm(theirs: Any, name: str) -> None:
        theirs.layer_norm.gamma, theirs.layer_norm.beta = weights[f"{name}.gain"], weights[f"{name}.bias"]

    def matrix(name: str, *parts: str) -> Array:
        """Theirs are (outputs, inputs), and those with one input are joined."""
        return np.ascontiguousarray(np.hstack([weights[f"{name}.{part}"] for part in parts]).T)

    def attention(theirs: Any, name: str, *groups: tuple[str, ...]) -> None:
        norm(theirs, name)
        for linear, group in zip(theirs.linear, groups, strict=True):
            linear.weight = matrix(name, *group)

    # CTranslate2's own sinusoids have all the sines first, so it is given ours as a table.
    table = weights.get("positions", sinusoids(POSITIONS, config.d_model).astype(np.float32))
    for stack, theirs in {"encoder": spec.encoder, "decoder": spec.decoder}.items():
        theirs.position_encodings.encodings = table
        if config.norm == "pre":
            norm(theirs, stack)
        for number, layer in enumerate(theirs.layer):
            name = f"{stack}.{number}"
            attention(layer.self_attention, f"{name}.self_attention", ("w_q", "w_k", "w_v"), ("w_o",))
            if stack == "decoder":
                attention(layer.attention, f"{name}.cross_attention", ("w_q",), ("w_k", "w_v"), ("w_o",))
            norm(layer.ffn, name := f"{name}.feed_forward")
            for linear, digit in ((layer.ffn.linear_0, 1), (layer.ffn.linear_1, 2)):
                linear.weight, linear.bias = matrix(name, f"w{digit}"), weights[f"{name}.b{digit}"]

    for tied in (spec.encoder.embeddings[0], spec.decoder.embeddings, spec.decoder.projection):
        tied.weight = weights["embedding"]
    spec.decoder.projection.bias = np.zeros(config.vocab_size, np.float32)
    spec.decoder.projection.bias[[PAD, UNKNOWN, START]] = NEVER  # as in our own search
