"""`python train.py` in a pack: train the toy translator with a student's ops in place of the library's.

Each adapter gives the student's function the shapes of its statement, and the model the dtype that it gave.
"""

import argparse
import functools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autograd import Array, Backward, Grads
from autograd.tape import is_recording
from marking import pack
from marking.loading import load_answers
from minitransformer import UserError, ops
from minitransformer.ops.adam import adam_update
from minitransformer.ops.dropout import Key, keep_mask
from minitransformer.ops.rows import as_rows
from minitransformer.system.console import tell

LABEL = "student"


def _call(answer: Any, first: Array, *others: Any) -> tuple[Array, Backward]:
    y, backward = answer(first, *others)

    def cast(found: Any) -> Array:
        return None if found is None else np.array(found, first.dtype)  # a copy: the caller may overwrite it

    def cast_backward(dy: Array) -> Grads:
        grads = backward(dy)
        return tuple(map(cast, grads if isinstance(grads, tuple | list) else [grads]))

    return cast(y), cast_backward


def _by_rows(answer: Any, x: Array, *weights: Array) -> tuple[Array, Backward]:
    y, backward = _call(answer, as_rows(x), *weights)

    def shaped_backward(dy: Array) -> Grads:
        dx, *others = backward(as_rows(dy))
        return np.reshape(np.asarray(dx), x.shape), *others

    return y.reshape(*x.shape[:-1], -1), shaped_backward


def _linear(answer: Any, x: Array, w: Array, b: Array = None) -> tuple[Array, Backward]:
    return _by_rows(answer, x, w, np.zeros(w.shape[1], w.dtype) if b is None else b)


def _layer_norm(answer: Any, x: Array, gain: Array, bias: Array, *_: float) -> tuple[Array, Backward]:
    return _by_rows(answer, x, gain, bias)  # the exercise has the library's epsilon built in


def _softmax(answer: Any, x: Array, mask: Array = None) -> tuple[Array, Backward]:
    return _call(answer, x if mask is None else np.where(mask, x, -1000))


def _attention(answer: Any, q: Array, k: Array, v: Array, mask: Array, *_: Any) -> tuple[Any, ...]:
    mask = np.ones((q.shape[-2], k.shape[-2]), bool) if mask is None else mask
    y, backward = _call(answer, q, k, v, mask)
    if is_recording():  # training needs no weights
        return y, backward, None
    # An answer returns none. For a picture, they are what it gives when V is the identity.
    identity = np.tile(np.eye(k.shape[-2], dtype=k.dtype), (*k.shape[:-2], 1, 1))
    return y, backward, _call(answer, q, k, identity, mask)[0]


def _dropout(answer: Any, x: Array, rate: float, key: Key | None) -> tuple[Array, Backward]:
    kept = keep_mask(x.shape, rate, key) if key and rate else np.ones(x.shape, bool)
    return _call(answer, x, rate, kept, key is not None)


def _loss(answer: Any, x: Array, table: Array, targets: Array, smoothing: float) -> tuple[Any, ...]:
    z, projection_backward = ops.linear.raw(x, table.T)
    mean, backward = _call(answer, z[None], targets[None], smoothing)

    def summed_backward(dloss: Array) -> Grads:
        dx, dw = projection_backward(np.asarray(backward(dloss * len(x))[0])[0])[:2]
        return dx, dw.T

    return mean * len(x), summed_backward, np.asarray(answer(z[None], targets[None], 0.0)[0]) * len(x)


def _adam(
    answer: Any, w: Array, g: Array, m: Array, v: Array, rate: float, t: int, *rest: float
) -> tuple[()]:
    w[...], m[...], v[...] = answer(w, g, m, v, t, rate, *rest)
    return ()


class Replacement(NamedTuple):
    exercise: str
    function: str
    op: Any
    adapter: Callable[..., tuple[Any, ...]]


REPLACEMENTS = [
    Replacement("ex03_attention_gradient", "linear", ops.linear, _linear),
    Replacement("ex03_attention_gradient", "softmax", ops.softmax, _softmax),
    Replacement("ex04_masks_and_heads", "masked_attention", ops.attention, _attention),
    Replacement("ex05_embeddings_and_positions", "embedding", ops.embedding, _call),
    Replacement("ex06_layer_norm", "layer_norm", ops.layer_norm, _layer_norm),
    Replacement("ex06_layer_norm", "dropout", ops.dropout, _dropout),
    Replacement("ex07_transformer", "feed_forward", ops.feed_forward, _by_rows),
    Replacement("ex08_loss_and_adam", "smoothed_loss", ops.projected_cross_entropy, _loss),
    Replacement("ex08_loss_and_adam", "adam_step", adam_update, _adam),
]


def main() -> int:
    parser = argparse.ArgumentParser(description="Train the toy translator with those of your ops that pass.")
    parser.add_argument("--steps", type=int, help="how many steps to train for (default: the toy preset's)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the model here")
    return pack.run_command(lambda: _train(**vars(parser.parse_args())))


@functools.cache
def passing(name: str) -> dict[str, Any]:
    """An exercise's functions that pass their checks. A wrong gradient would only waste time."""
    if name not in pack.exercise_names():
        return {}
    mark, submission = pack.check(name)
    points = [(part.name.partition(":")[0], part.points) for part in mark.parts]
    passed = {function for function, _ in points} - {function for function, earned in points if not earned}
    file = pack.PACK / "exercises" / f"{name}.py"
    module = passed and load_answers(file, submission.files[file.name])[0]
    return {function: getattr(module, function) for function in passed}


def register() -> list[Replacement]:
    registered = [one for one in REPLACEMENTS if one.function in passing(one.exercise)]
    for one in registered:
        one.op.register(LABEL)(partial(one.adapter, passing(one.exercise)[one.function]))
    return registered


def _train(steps: int | None, out: Path | None) -> int:
    from minitransformer import data, decoding, training

    if not (registered := register()):
        raise UserError(
            "none of your ops passes yet, so nothing of yours would be trained: run python check.py"
        )
    for one in REPLACEMENTS:
        if one not in registered and one.exercise in pack.exercise_names():
            tell(
                f"{one.function} does not pass yet (python check.py {one.exercise[2:4]}): using the library's"
            )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        corpus = data.prepare_named("toy", Path(scratch, "data"))
        # One thread: a student's op need not be safe in two.
        model = training.train(corpus, out or Path(scratch, "run"), preset="toy", steps=steps, threads=1)
        sources, references = corpus.text("test")
    outputs = decoding.Translator(model, corpus.vocabulary).translate(sources, beam=1, threads=1)

    print("Trained with your", ", ".join(one.function for one in registered if LABEL in one.op.used) + ".\n")
    for source, output, reference in list(zip(sources, outputs, references, strict=True))[:4]:
        print(f"  {source}\n  {output}\n" + ("" if output == reference else f"  (should be: {reference})\n"))
    right = sum(output == reference for output, reference in zip(outputs, references, strict=True))
    print(f"{right} of {len(sources)} sentences that it has never seen are exactly right.")
    return 0
