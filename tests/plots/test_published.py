"""Attention in T5 and GPT-2: tiny random ones, and with --long the real ones, which are downloaded."""

from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import minitransformer
from minitransformer.plots import attention_of
from minitransformer.plots.labels import find_word
from tests.pretrained.published import publish, their_model

pytestmark = pytest.mark.extras

CAT = "The cat sat on the mat because it was tired"
REAL_GPT2 = "openai-community/gpt2"
WORDS = ["wasn’t", "日本語", "café", "Öl", "🐕", "שלום", "नमस्ते", "▁"]


def each(tiny, *real):
    return pytest.mark.parametrize(
        "path", [tiny, *(pytest.param(x, marks=pytest.mark.long) for x in real)], indirect=True
    )


each_gpt2 = each("gpt2", REAL_GPT2, "distilbert/distilgpt2")
each_t5 = each("t5", "google-t5/t5-small", "google/flan-t5-small")


@pytest.fixture(scope="module")
def path(request, tmp_path_factory):
    return (
        request.param
        if "/" in request.param
        else str(publish(request.param, tmp_path_factory.mktemp("tiny")))
    )


def their_pass(path, **ids):
    theirs = their_model(path)
    for part in theirs.modules():  # only this implementation gives its weights
        if hasattr(part, "set_attn_implementation"):
            part.set_attn_implementation("eager")
    inputs = {name: torch.tensor([row]) for name, row in ids.items()}
    with torch.no_grad():
        return theirs(**inputs, output_attentions=True)


@each_gpt2
@pytest.mark.parametrize("text", [CAT, "Two  spaces,\n\nand a cafe\u0301 "])
def test_gpt2s_weights_are_those_of_transformers(path, text):
    loaded = minitransformer.load(path)
    (ids,) = loaded.vocabulary.encode_exactly([text])
    expected = torch.cat(their_pass(path, input_ids=[loaded.vocabulary.symbols.end, *ids]).attentions)
    np.testing.assert_allclose(attention_of(loaded, text).weights["decoder"], expected, atol=1e-4)


@pytest.mark.long
def test_in_gpt2_it_attends_to_the_cat():
    found = attention_of(REAL_GPT2, CAT)
    queries, keys = found.labels("decoder")
    assert queries == keys == ["<s>", *CAT.split()]
    assert found.weights["decoder"][4, 3, queries.index("it"), keys.index("cat")] == pytest.approx(
        0.873, abs=5e-4
    )


@each_gpt2
def test_gpt2s_labels_are_the_users_characters(path, tmp_path):
    text = " ".join(WORDS)
    found = attention_of(path, text)
    assert set("".join(found.target[1:])) - set(" ·␣/1234") == set(text) - {" "}
    places = [find_word(word, found.target_pieces) for word in WORDS]
    assert [place for word in places for place in word] == [
        place for place, label in enumerate(found.target) if label not in ("<s>", "␣")
    ]
    picture = found.save(tmp_path / "a.svg", heads=0, word="wasn’t")
    assert set(found.target) <= {node.text for node in ElementTree.parse(picture).iter()}


@each_t5
@pytest.mark.parametrize(
    ("pair", "typed", "instruction"),
    [
        ("en-de", "", "translate English to German:"),
        ("en-de", "translate English to German:", "translate English to German:"),
        ("en-fr", " translate  English to French:", "translate English to French:"),
        ("en-de", "translate English to French:", "translate English to French:"),
        ("en-de", "Translate English to German:", "Translate English to German:"),
        ("en-de", "summarize:", "summarize:"),
        ("en-de", "cola sentence:", "cola sentence:"),
        ("en-de", "Note:", "translate English to German: Note:"),
    ],
)
def test_t5_reads_one_instruction(path, pair, typed, instruction):
    loaded = minitransformer.load(path, pair=pair)
    before, end = loaded.model.trained_on, loaded.vocabulary.symbols.end
    found = attention_of(loaded, f"{typed} The king sings.", "Der König singt.")
    source = [*loaded.vocabulary.encode(f"{instruction} The king sings."), end]
    assert len(found.source) == len(source) and loaded.model.trained_on == before
    theirs = their_pass(path, input_ids=source, labels=[*loaded.vocabulary.encode(found.translation), end])
    for kind, weights in found.weights.items():
        np.testing.assert_allclose(weights, torch.cat(theirs[f"{kind}_attentions"]), atol=1e-4)


@each_t5
def test_t5_translates_as_its_sentence_instructs(path):
    typed = attention_of(
        minitransformer.load(path, pair="en-de"), "translate English to French: A dog sings."
    )
    french = minitransformer.load(path, pair="en-fr")
    assert typed.target == attention_of(french, "A dog sings.").target
    assert [typed.translation] == french.translate(["A dog sings."], warn=False)


@each_t5
def test_an_unknown_token_is_labelled_with_its_characters(path):
    found = attention_of(minitransformer.load(path, pair="en-de"), "A 🐕 sings.", "Das Öl singt.")
    assert [found.source[place] for place in find_word("🐕", found.source_pieces)] == ["🐕 <unk>"]
    assert [found.target[place] for place in find_word("Öl", found.target_pieces)] == ["Ö <unk>", "·l"]
