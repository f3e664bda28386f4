"""Every family on the device cuda, with random weights, and then the published models."""

import numpy as np
import pytest

import minitransformer
from autograd import no_grad, plain_ops, to_host
from minitransformer import DecoderOnly, EncoderOnly, Transformer, ops
from minitransformer.data import batches
from minitransformer.decoding import Encoder, classify, fill, generate
from minitransformer.decoding.translator import set_languages
from minitransformer.pretrained import GPT2, T5, Bert, Llama
from minitransformer.tasks import Labels
from tests.cuda.backend import needs_stand_in
from tests.cuda.test_tasks import text_of
from tests.cuda.test_training import ERRORS, error, without_corners
from tests.helpers import SMALL

FAMILIES = {
    "rotary": (Transformer, {"positions": "rotary", "kv_heads": 1}),
    "decoder": (DecoderOnly, {}),
    "t5": (T5, {"activation": "gelu"}),
    "flan": (T5, {"gated": True, "tied": False, "activation": "silu"}),
    "gpt2": (GPT2, {}),
    "llama": (Llama, {"heads": 4, "kv_heads": 2}),
    "qwen": (Llama, {"biases": True, "head_norms": True, "stretch": (8, 1, 4, 40)}),
    "adapters": (Llama, {"lora_rank": 2}),
}
NAMED = [
    "google-t5/t5-small", "google/flan-t5-small", "openai-community/gpt2", "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-bert/bert-base-uncased",
]  # fmt: skip


def make(corpus, name, **options):
    kind, changes = FAMILIES[name]
    model = kind(kind.Config.of(SMALL | {"vocab_size": len(corpus.vocabulary)} | changes), **options)
    set_languages(model, corpus.vocabulary, ("en", "de"))
    return without_corners(model)


def gradient(corpus, model):
    source, target = next(batches(corpus.split("train"), 60))[0]
    model.loss(None if isinstance(model, DecoderOnly) else source, target).smoothed.backward()
    return to_host(model.weights.grad)


def decoded_logits(model):
    """Of given tokens, so that no near tie can part two devices. The cache grows, and its rows move."""
    tokens, found = np.random.default_rng(0).integers(4, 99, (13, 2)), []
    with no_grad():
        state = model.first_state(tokens[:3].T)
        for step, last in enumerate(tokens[3:]):
            logits, state = model.step(state[np.array([1, 1] if step == 4 else [0, 1])], last)
            found.append(to_host(logits))
    return np.array(found)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_gradient_and_each_step_of_decoding_follow_numpy(corpus, device, name):
    here, there = make(corpus, name), make(corpus, name, device=device)
    assert error(gradient(corpus, there), gradient(corpus, here)) < ERRORS[device.precision]
    assert max(map(error, decoded_logits(there), decoded_logits(here))) < ERRORS[device.precision]


@pytest.mark.parametrize("name", ["rotary", "llama", "qwen"])
def test_attention_keeps_its_kernel_with_rotary_positions_groups_and_the_cache(
    corpus, device, name, monkeypatch
):
    model, plain_calls = make(corpus, name, device=device), []
    for op in (ops.attention, ops.rotate):  # the plain `attention_output` calls the first
        monkeypatch.setattr(op, "raw", lambda *args, op=op, raw=op.raw: noting(op, raw, args))

    def noting(op, raw, args):
        op.used.clear()
        result = raw(*args)
        plain_calls.extend([op.name] * ("cuda" not in op.used))
        return result

    gradient(corpus, model), decoded_logits(model)
    assert not plain_calls and "cuda" in ops.rotate.used


@pytest.mark.parametrize("kind", [Bert, EncoderOnly])
def test_a_classifier_follows_numpy(corpus, device, kind):
    config = kind.Config.of(SMALL | {"vocab_size": len(corpus.vocabulary), "labels": ("a", "b", "c")})
    batch, grads, chances = next(batches(corpus.split("train"), 60))[0], [], []
    for model in map(without_corners, [kind(config), kind(config, device=device)]):
        Labels(corpus, config).loss(model, batch._replace(target=batch.target % 3), None)[0].backward()
        grads.append(to_host(model.weights.grad))
        chances.append(classify(Encoder(model, corpus.vocabulary), ["A dog"])[0].probability)
    assert error(grads[1], grads[0]) < ERRORS[device.precision]
    assert error(chances[1], chances[0]) < ERRORS[device.precision]


@needs_stand_in
@pytest.mark.parametrize(("name", "precision"), [("flan", "fp32"), ("llama", "fp32"), ("gpt2", "fp16")])
def test_on_a_t4_a_family_that_may_overflow_fp16_goes_without(
    corpus, card, monkeypatch, tmp_path, name, precision
):
    monkeypatch.setattr(card, "capability", "75")
    data, (kind, changes) = corpus if name == "flan" else text_of(tmp_path), FAMILIES[name]
    options = {"model": kind, "steps": 1, "device": "cuda", "progress": False}
    trained = minitransformer.train(data, tmp_path / "run", SMALL | changes | {"batch_tokens": 60}, **options)
    assert trained.device.precision == minitransformer.load(tmp_path / "run", "cuda").model.device.precision
    assert trained.device.precision == precision
    assert minitransformer.load(tmp_path / "run", "cuda", "fp16").model.device.precision == "fp16"


@pytest.mark.long
@needs_stand_in
@pytest.mark.parametrize("name", NAMED)
def test_on_a_t4_every_published_model_that_we_name_gives_the_cpus_answer(card, monkeypatch, name):
    pytest.importorskip("huggingface_hub", reason="needs the extra test-extras")
    monkeypatch.setattr(card, "capability", "75")

    def answer(loaded):
        if isinstance(loaded, Encoder):
            return fill(loaded, "Paris is the [MASK] of France.")[0][0].label
        return "".join(generate(loaded, "The capital of France is", 3, top_k=1))

    with plain_ops():  # at this size, the emulated kernels would take minutes
        assert answer(minitransformer.load(name, "cuda")) == answer(minitransformer.load(name))
