import dataclasses
import io
import itertools
import re
import warnings
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.text import Text

import minitransformer
from minitransformer import Config, Transformer, UserError
from minitransformer.data.symbols import END
from minitransformer.decoding import Hypothesis, Translator
from minitransformer.plots import attention_of, picture, poster
from minitransformer.plots.lines import FAINTEST
from minitransformer.plots.style import colour
from tests.plots.samples import AWKWARD, SENTENCE, TRANSLATION

KINDS = "encoder", "decoder", "cross"


def maps_of(figure):
    return {axes.get_label(): axes for axes in figure.axes if axes.get_label()}


def lines_of(axes):
    """{(colour, query, key): opacity} as a reader sees it: each end belongs to the nearest token."""
    above, below = (
        np.array([text.get_position()[0] for text in axes.texts if (text.get_position()[1] > 0) == lower])
        for lower in (False, True)
    )
    drawn = axes.collections[-1]
    return {
        (to_hex(rgba), abs(above - top[0]).argmin(), abs(below - bottom[0]).argmin()): rgba[3]
        for (top, bottom), rgba in zip(drawn.get_segments(), drawn.get_colors(), strict=True)
    }


def test_the_weights_are_the_models(translator, attention):
    ids = [np.array([[*translator.vocabulary.encode(text), END]]) for text in (SENTENCE, TRANSLATION)]
    expected = translator.model.attention_weights(*ids)
    names = "encoder.{}.self_attention", "decoder.{}.self_attention", "decoder.{}.cross_attention"
    for kind, name in zip(KINDS, names, strict=True):
        assert attention.weights[kind].shape == (2, 3, *map(len, attention.labels(kind)))
        assert np.array_equal(attention.weights[kind], [expected[name.format(layer)][0] for layer in (0, 1)])
    assert attention.labels("cross") == (attention.target, attention.source)
    assert attention.source[:3] == ["The", "king", "hear"] and attention.target[-2:] == [".", "</s>"]


def test_a_query_is_labelled_with_what_it_predicts_and_a_key_with_what_it_read(translator):
    king, dog = (attention_of(translator, SENTENCE, f"Der {noun} singt.") for noun in ("König", "Hund"))
    queries, keys = king.labels("decoder")
    for kind in ("decoder", "cross"):  # the row that predicts a word has not seen it, and the next has
        changed = (king.weights[kind] != dog.weights[kind]).any((0, 1, 3))
        assert queries[changed.argmax() - 1] == "König"
    # Later rows still ask the same in layer 0. The word changes its own key's share, and no other's.
    ratio = king.weights["decoder"][0, 0, -1] / dog.weights["decoder"][0, 0, -1]
    assert [keys[place] for place in np.flatnonzero(~np.isclose(ratio, np.median(ratio)))] == ["König"]


def test_the_translation_is_the_models_own_unless_one_is_given(trained):
    (translation,) = minitransformer.load(trained).translate([SENTENCE])
    own, given = attention_of(trained, SENTENCE), attention_of(str(trained), SENTENCE, translation)
    assert own.translation == translation and np.array_equal(own.weights["cross"], given.weights["cross"])


def test_the_tokens_drawn_are_those_that_the_search_wrote(translator, monkeypatch):
    """Here it spells "Hund" letter by letter and never ends. Tokenised again, that would be one token."""
    pieces = translator.vocabulary.pieces(range(len(translator.vocabulary)))
    written = [pieces.index(piece) for piece in "▁Hund"]
    monkeypatch.setattr(Translator, "_search", lambda *_, **__: [[Hypothesis(written, 0.0)]])
    found = attention_of(translator, SENTENCE)
    assert (found.translation, found.target) == ("Hund", ["␣", "H", "·u", "·n", "·d"])


def test_a_model_that_takes_no_instruction_reads_one_as_text(translator):
    found = attention_of(translator, "translate English to German: A dog.", "Ein Hund.")
    assert found.weights["cross"].shape[2:] == (len(found.target), len(found.source))


def test_a_language_models_row_is_that_of_the_token_that_it_has_read(language_model):
    king, dog = (attention_of(language_model, f"The {noun} hears a dog") for noun in ("king", "dog"))
    tokens = ["<s>", "The", "king", "hear", "·s", "a", "dog"]
    assert king.labels("decoder") == (tokens, tokens) and king.weights["decoder"].shape == (2, 12, 7, 7)
    changed = (king.weights["decoder"] != dog.weights["decoder"]).any((0, 1, 3))
    assert tokens[changed.argmax()] == "king"
    for word in ("king", "dog"):  # the last word has weights too
        (axes,) = king.lines("decoder", 0, word=word).axes
        assert {tokens[query] for _, query, _ in lines_of(axes)} == {word}


def test_a_language_model_reads_line_breaks(language_model):
    labels = attention_of(language_model, "The king\nThe dog").target
    assert labels[:6] == ["<s>", "The", "king", "↵ 1/3", "↵ 2/3", "↵ 3/3"]


def test_a_language_models_picture_has_its_sentence_once_and_no_output(language_model):
    texts = [text.get_text() for text in attention_of(language_model, SENTENCE).figure(heads=0).texts]
    assert sum(SENTENCE in text for text in texts) == 1 and "Self-attention, layer 0" in texts
    assert not re.search("output|predict|→", " ".join(texts))


@pytest.mark.parametrize("kind", KINDS)
def test_each_heat_map_holds_its_heads_weights_beside_their_labels(attention, kind):
    maps = maps_of(attention.heat_maps(kind, heads=[2, 0]))
    assert list(maps) == [f"{kind}, layer {layer}, head {head}" for layer in (0, 1) for head in (2, 0)]
    axes = maps[f"{kind}, layer 1, head 2"]
    shown = axes.images[0].get_array()
    assert np.array_equal(shown.filled(0), attention.weights[kind][1, 2])
    assert np.ma.is_masked(shown) == (kind == "decoder") and axes.images[0].get_clim() == (0, 1)
    rows = {text.get_position()[1]: text.get_text() for text in axes.texts if text.get_position()[0] < -0.5}
    columns = {text.get_position()[0]: text.get_text() for text in axes.texts if text.get_rotation()}
    assert [rows, columns] == [dict(enumerate(labels)) for labels in attention.labels(kind)]


@pytest.mark.parametrize("kind", KINDS)
def test_each_line_joins_its_tokens_in_its_heads_colour(attention, kind):
    (axes,) = attention.lines(kind, layers=-1, heads=[1, 2]).axes
    queries, keys = attention.labels(kind)
    assert [text.get_text() for text in axes.texts] == queries + keys
    expected = {
        (colour(head), query, key): weight
        for (head, query, key), weight in np.ndenumerate(attention.weights[kind][1])
        if head and weight >= FAINTEST
    }
    assert lines_of(axes) == pytest.approx(expected)


def test_a_word_keeps_only_its_own_lines(attention):
    encoder, cross = attention.figure(layers=0, style="lines", word="king").axes
    assert {attention.source[query] for _, query, _ in lines_of(encoder)} == {"king"}
    assert {attention.source[key] for _, _, key in lines_of(cross)} == {"king"}
    (cross,) = attention.figure(layers=0, style="lines", word="König").axes  # the encoder has no such word
    assert {attention.target[query] for _, query, _ in lines_of(cross)} == {"König"}


def test_the_default_picture_has_lines_and_heat_maps(attention):
    figure = attention.figure()
    assert list(maps_of(figure)) == [f"{kind}, layer 0, head {n}" for kind in KINDS[::2] for n in range(3)]
    assert sum(bool(axes.collections) for axes in figure.axes) == 2


@pytest.mark.parametrize(("style", "layers"), [("heat-maps", [0, 5]), ("both", None)])
def test_no_text_overlaps_or_leaves_the_picture_with_eight_heads(attention, style, layers):
    pieces = ["▁Donaudampfschiff", *["▁word", "s", ","] * 7, "</s>"]
    weights = np.random.default_rng(0).dirichlet(np.ones(len(pieces)), (6, 8, len(pieces)))
    base = dataclasses.replace(
        attention, sentence="word " * 60, source_pieces=pieces, weights={"encoder": weights}
    )
    figure = base.figure("encoder", layers, style=style)
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = [*figure.texts, *(text for axes in figure.axes for text in axes.texts)]
    boxes = np.array([text.get_window_extent(renderer).padded(-1).extents for text in texts])
    overlaps = (boxes[:, None, :2] < boxes[None, :, 2:]).all(-1)
    assert (overlaps & overlaps.T).sum() == len(boxes) and min(text.get_size() for text in texts) >= 7
    assert boxes.min() >= 0 and (boxes[:, 2:] <= figure.bbox.size).all()


def test_labels_that_cannot_fit_are_thinned_with_a_warning(attention, monkeypatch, caplog):
    monkeypatch.setattr(poster, "WIDEST", 2.2)
    axes = attention.heat_maps("cross", 0).axes[0]
    assert 0 < len(axes.texts) < len(attention.source + attention.target)
    assert "no room to label every token" in caplog.text


def test_a_users_text_stays_text_in_an_svg(translator, tmp_path, caplog):
    attention = attention_of(translator, AWKWARD + " \x07", "$a$ <b>")
    with warnings.catch_warnings(action="error"):
        path = attention.save(tmp_path / "a.SVG", "cross", heads=0)
    texts = [node.text for node in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]
    assert {AWKWARD + " \ufffd", "→ $a$ <b>", "🐕 1/4", "न 3/3", "U+0007"} <= set(texts)
    assert not any("0x" in text for text in texts) and not caplog.records
    assert attention.save(tmp_path / "b.svg", "cross", heads=0).read_bytes() == path.read_bytes()


def test_with_no_font_for_a_script_a_png_gets_one_warning(translator, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(picture, "_system_fonts", list)
    with warnings.catch_warnings(action="error"):
        figure = attention_of(translator, "$\\no$ 🐕 नमस्ते", "x").figure("encoder", heads=0)
        figure.savefig(io.BytesIO(), dpi=30, bbox_inches="tight")
        assert figure._repr_png_().startswith(b"\x89PNG")
    (message,) = caplog.messages
    assert re.search(r"🐕 \(U\+1F415\), न .* and 4 more.*\.svg.*install a font", message)


def test_a_font_that_has_the_character_is_found(translator, tmp_path, monkeypatch, caplog):
    (tmp_path / "broken.ttf").write_bytes(b"not a font")
    stix = font_manager.findfont("STIXGeneral")  # comes with matplotlib, and has a letter that DejaVu lacks
    monkeypatch.setattr(picture, "_system_fonts", lambda: [str(tmp_path / "broken.ttf"), stix])
    figure = attention_of(translator, "a 𝒜", "x").lines("encoder", 0)
    figure.savefig(io.BytesIO(), dpi=30)
    labels = [text for text in figure.findobj(Text) if "𝒜" in text.get_text()]
    assert len(labels) == 9 and all("STIXGeneral" in text.get_fontfamily() for text in labels)
    assert not caplog.records


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "self"}, "choose encoder, decoder or cross"),
        ({"style": "dots"}, "choose both, heat-maps or lines"),
        ({"layers": [0, 2]}, "no layer 2: this model has 2, so choose from 0 to 1"),
        ({"heads": -4}, "no head -4"),
        ({"heads": 1.5}, "no head 1.5"),
        ({"heads": []}, "no head is chosen"),
        ({"kind": "decoder", "word": "king"}, "no word 'king' in 'Der König"),
    ],
)
def test_a_bad_choice_is_named(attention, tmp_path, options, message):
    for name in ("a.png", "a.html"):
        with pytest.raises(UserError, match=message):
            attention.save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_heads_have_colours_of_their_own():
    assert all(colour(a) != colour(b) for a, b in itertools.combinations(range(16), 2))


def test_stacks_of_different_depths(corpus, tmp_path):
    config = Config.preset("tiny", vocab_size=len(corpus.vocabulary), layers=4, decoder_layers=2)
    found = attention_of(Translator(Transformer(config), corpus.vocabulary), "A dog.", "Ein Hund.")
    assert [len(weights) for weights in found.weights.values()] == [4, 2, 2]
    assert all(found.save(tmp_path / name).exists() for name in ("a.png", "a.html"))
