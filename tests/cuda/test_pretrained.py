"""T5 and GPT-2 on the device cuda, with random weights."""

import numpy as np
import pytest

from autograd import to_host
from minitransformer.data import batches
from minitransformer.decoding import Translator, generate
from minitransformer.decoding.translator import set_languages
from minitransformer.pretrained import GPT2, T5
from tests.cuda.test_training import CLOSE
from tests.helpers import SMALL


@pytest.mark.parametrize(
    ("kind", "changes"),
    [(T5, {}), (T5, {"gated": True, "tied": False, "activation": "silu"}), (GPT2, {})],
    ids=["t5", "flan", "gpt2"],
)
def test_the_gradient_and_the_text_follow_numpy(corpus, device, kind, changes):
    config = kind.Config.of(SMALL | {"vocab_size": len(corpus.vocabulary)} | changes)
    batch, grads, texts = next(batches(corpus.split("train"), 60))[0], [], []
    for model in (kind(config), kind(config, device=device)):
        set_languages(model, corpus.vocabulary, ("en", "de"))
        model.loss(None if kind is GPT2 else batch.source, batch.target).smoothed.backward()
        grads.append(to_host(model.weights.grad))
        texts.append("".join(generate(Translator(model, corpus.vocabulary), "A dog", 4, top_k=0, seed=0)))
    assert np.linalg.norm(grads[1] - grads[0]) < 20 * CLOSE[device.precision] * np.linalg.norm(grads[0])
    assert texts[0] == texts[1] or device.precision != "fp32"
