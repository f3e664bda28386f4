"""The page, used in a real browser."""

import itertools
import re

import numpy as np
import pytest

from minitransformer import Config, Transformer
from minitransformer.decoding import Translator
from minitransformer.plots import attention_of
from tests.plots.samples import AWKWARD, SENTENCE

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def open_page(new_tab, tmp_path):
    """Opens a file. The test fails if the page logs anything, throws, or asks for anything but that file."""
    numbers = itertools.count()

    def open_page(html, ready="#queries button", **options):
        (path := tmp_path / f"{next(numbers)}.html").write_text(html, encoding="ascii")
        page = new_tab(lambda url: url.startswith(path.as_uri()), lambda _: True, offline=True, **options)
        page.goto(path.as_uri())
        page.wait_for_selector(ready)
        return page

    return open_page


def choose(page, group, name):
    page.locator(f"#{group}").get_by_role("button", name=str(name), exact=True).click()


def token(page, side, index):
    return page.locator(f"#{side} button").nth(index)


def chosen(page, group):
    return page.locator(f"#{group} [aria-pressed=true]").all_text_contents()


def numbers(page):
    """(heads, tokens), with NaN where the table shows a mask."""
    rows = page.locator("#numbers tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.querySelectorAll('td')].map(cell => cell.textContent))"
    )
    return np.array([[float(cell.replace("–", "nan")) for cell in row] for row in rows]).T


def shows(page, weights):
    shown = np.nan_to_num(numbers(page))
    return shown.shape == weights.shape and abs(shown - weights).max() <= 0.000501


def is_in_sight(part):
    return part.evaluate("""part => {
        const { x, y, width, height } = part.getBoundingClientRect();
        const top = window.frameElement?.getBoundingClientRect().top ?? 0;
        const isOnScreen = 0 <= top + y + height / 2 && top + y + height / 2 <= parent.innerHeight;
        return isOnScreen && part.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }""")


def numbers_are_in_sight(page):
    """Their heading, and the largest of them."""
    largest = page.locator("#numbers td").nth(int(np.nanargmax(numbers(page).T)))
    return is_in_sight(page.locator("#subject")) and is_in_sight(largest)


def opacities(canvas):
    script = """canvas => {
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
        return [canvas.height, data.filter((_, place) => place % 4 == 3).join()];
    }"""
    height, values = canvas.evaluate(script)
    return np.array(values.split(","), float).reshape(height, -1) / 255


def rows_with_lines(page, edge):
    """The tokens at which lines meet the drawing's left (0) or right (-1) edge."""
    row = token(page, "queries", 0).bounding_box()["height"]
    return set(np.flatnonzero(opacities(page.locator("#drawing"))[:, edge]) // row)


def test_pointing_at_a_token_shows_the_models_numbers(open_page, attention):
    page = open_page(attention.html())
    for kind, layer in [("cross", 1), ("encoder", 0), ("decoder", 1)]:
        choose(page, "kind", kind)
        choose(page, "layer", layer)
        weights, (queries, keys) = attention.weights[kind][layer], attention.labels(kind)
        assert page.locator(".tokens button").all_text_contents() == queries + keys
        token(page, "queries", 2).hover()
        assert shows(page, weights[:, 2]) and f"“{queries[2]}”" in page.text_content("#subject")
        assert page.locator("#numbers tbody th").all_text_contents() == keys
        assert np.isnan(numbers(page)).sum() == 3 * (len(keys) - 3) * (kind == "decoder")
        token(page, "keys", 1).hover()
        assert shows(page, weights[:, :, 1])
        assert page.locator("#numbers tbody th").all_text_contents() == queries


def test_pointing_leaves_only_that_tokens_lines_and_moves_nothing(open_page, attention):
    page = open_page(attention.html("cross", 1, 2))
    places = [section.bounding_box() for section in page.locator("section").all()]
    assert rows_with_lines(page, 0) == set(range(len(attention.target)))
    token(page, "queries", 3).hover()
    assert rows_with_lines(page, 0) == {3}
    assert rows_with_lines(page, -1) == set(np.flatnonzero(attention.weights["cross"][1, 2, 3] >= 0.0195))
    token(page, "keys", 4).hover()
    assert rows_with_lines(page, -1) == {4}
    assert places == [section.bounding_box() for section in page.locator("section").all()]
    page.hover("h1")
    assert len(rows_with_lines(page, 0)) == len(attention.target)


def test_a_pin_outlasts_a_change_of_layer_and_heads(open_page, attention):
    page, weights = open_page(attention.html()), attention.weights["cross"]
    token(page, "queries", 4).click()
    choose(page, "layer", 1)
    for name, heads in [(2, [2]), (0, [0, 2]), (2, [0]), ("all", [0, 1, 2])]:
        choose(page, "heads", name)
        assert shows(page, weights[1, heads, 4])
    token(page, "queries", 4).click()
    page.hover("h1")
    np.testing.assert_allclose(numbers(page), weights[1].mean(1), atol=0.001)


def test_a_thumbnail_is_its_heads_matrix_and_picks_it(open_page, attention):
    page, weights = open_page(attention.html("encoder", word="king")), attention.weights["encoder"]
    thumbnail = page.get_by_label("layer 1, head 2")
    np.testing.assert_allclose(opacities(thumbnail.locator("canvas")), weights[1, 2] ** 0.7, atol=0.01)
    place = thumbnail.bounding_box()
    thumbnail.click()
    assert thumbnail.bounding_box() == place
    assert (chosen(page, "layer"), chosen(page, "heads"), chosen(page, "queries")) == (["1"], ["2"], ["king"])
    assert shows(page, weights[1, [2], 1])


def test_the_matrix_gives_the_weight_under_the_pointer(open_page, attention):
    page, weights = open_page(attention.html("cross", 1, 0, style="heat-maps")), attention.weights["cross"]
    row, column = token(page, "queries", 5).bounding_box(), token(page, "keys", 2).bounding_box()
    page.mouse.move(column["x"] + column["width"] / 2, row["y"] + row["height"] / 2)
    assert page.text_content("#tip") == f"{attention.target[5]} → hear  {weights[1, 0, 5, 2]:.3f}"
    assert shows(page, weights[1, [0], 5])
    cell = int(row["height"])
    drawn = opacities(page.locator("#drawing"))[cell // 2 :: cell, cell // 2 :: cell]
    np.testing.assert_allclose(drawn, weights[1, 0] ** 0.7, atol=0.01)


def test_the_keyboard_alone_is_enough(open_page, attention):
    page, weights = open_page(attention.html()), attention.weights["cross"]
    to_layer_1 = ["Tab", "Tab", "Tab", "ArrowRight", "Enter"]
    for key in [*to_layer_1, "Tab", "Tab", "Tab", "ArrowDown", "ArrowDown"]:
        page.keyboard.press(key)
    assert shows(page, weights[1, :, 2]) and not chosen(page, "queries")
    page.keyboard.press("Enter")
    page.keyboard.press("Shift+Tab")
    assert shows(page, weights[1, :, 2]) and chosen(page, "queries") == [attention.target[2]]
    page.keyboard.press("Escape")
    assert not chosen(page, "queries")


def test_a_phone_in_the_dark(open_page, attention):
    page = open_page(attention.html(), color_scheme="dark", **PHONE)
    token(page, "queries", 1).tap()
    assert shows(page, attention.weights["cross"][0, :, 1])
    token(page, "queries", 1).tap()
    assert page.text_content("#subject") == "Mean of all queries"
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(20, 23, 29)"
    page.tap("#theme")
    assert page.evaluate(background) == "rgb(255, 255, 255)"


def test_on_a_phone_a_tapped_tokens_numbers_are_on_the_screen(open_page, translator):
    attention = attention_of(translator, AWKWARD, AWKWARD)
    page = open_page(attention.html(), **PHONE)
    for index in (0, 12, len(attention.target) - 1):
        token(page, "queries", index).tap()
        assert is_in_sight(token(page, "queries", index)) and numbers_are_in_sight(page)
        page.get_by_label("Close the numbers").tap()
        assert not chosen(page, "queries")


@pytest.mark.parametrize("style", ["lines", "heat-maps"])
@pytest.mark.parametrize("width", [390, 700, 800, 1280])
def test_a_pinned_tokens_numbers_are_on_the_screen_at_any_width(open_page, language_model, width, style):
    attention = attention_of(language_model, AWKWARD)  # twelve heads, and taller than the screen
    page = open_page(attention.html(style=style), viewport={"width": width, "height": 700})
    for side, index in [("queries", 1), ("queries", len(attention.target) - 1), ("keys", 30)]:
        token(page, side, index).click()
        page.mouse.move(0, 0)
        assert is_in_sight(token(page, side, index)) and numbers_are_in_sight(page)
        page.evaluate("scrollTo(0, 0)")
        page.reload()
        page.wait_for_selector("#numbers td")
        assert is_in_sight(token(page, side, index)) and numbers_are_in_sight(page)
        page.get_by_label("layer 1, head 7").press("Enter")
        assert numbers_are_in_sight(page)
        choose(page, "heads", "all")
        assert numbers_are_in_sight(page)
        page.keyboard.press("Escape")


@pytest.mark.parametrize("width", [390, 1280])
def test_a_page_saved_with_a_word_opens_with_its_numbers_on_the_screen(open_page, translator, width):
    attention = attention_of(translator, f"{AWKWARD} king", "Ein Hund.")
    page = open_page(attention.html(word="king"), viewport={"width": width, "height": 700})
    assert is_in_sight(page.locator("#queries [aria-pressed=true]")) and numbers_are_in_sight(page)
    page.set_viewport_size({"width": 600, "height": 500})
    page.evaluate("new Promise(requestAnimationFrame)")
    assert numbers_are_in_sight(page)


@pytest.mark.parametrize("width", [800, 1280])
def test_in_a_notebook_a_pinned_tokens_numbers_are_on_the_screen(open_page, language_model, width):
    output = attention_of(language_model, AWKWARD)._repr_html_()
    page = open_page(f"<!doctype html>{output}", ready="iframe", viewport={"width": width, "height": 700})
    frame = page.frames[1]
    frame.wait_for_function("() => innerHeight > 1000")
    for index in (1, 40):
        token(frame, "queries", index).click()
        page.mouse.move(0, 0)
        assert is_in_sight(token(frame, "queries", index)) and numbers_are_in_sight(frame)
        page.keyboard.press("Escape")


def test_a_phone_shows_all_twelve_heads(open_page, language_model):
    page = open_page(
        attention_of(language_model, SENTENCE).html(word="king"), viewport={"width": 390, "height": 700}
    )
    assert [is_in_sight(cell) for cell in page.locator("#numbers tbody tr:first-child td").all()] == [
        True
    ] * 12


def test_a_language_models_page_has_no_translation_and_no_kinds(open_page, language_model):
    attention = attention_of(language_model, SENTENCE)
    page = open_page(attention.html(layers=1, word="king"))
    text = page.inner_text("body")
    assert text.count(SENTENCE) == 1 and not page.is_visible("#kind")
    assert not re.search("output|predict|decoder", text, re.IGNORECASE) and "“king” attends to" in text
    assert shows(page, attention.weights["decoder"][1, :, 2])


def test_the_matrix_keeps_its_row_labels_as_it_scrolls(open_page, translator):
    page = open_page(attention_of(translator, AWKWARD, "Ein Hund.").html(style="heat-maps"), **PHONE)
    label = token(page, "queries", 0).bounding_box()
    page.locator(".scroll").first.evaluate("pane => pane.scrollLeft = 10_000")
    assert (
        token(page, "keys", 0).bounding_box()["x"] < 0 and token(page, "queries", 0).bounding_box() == label
    )


def test_the_address_keeps_the_choices(open_page, attention):
    def choices():
        return [chosen(page, group) for group in ("kind", "layer", "heads", "view", "keys")]

    page = open_page(attention.html())
    saved = choices()
    for group, name in [("kind", "encoder"), ("layer", 1), ("heads", 2), ("heads", 0), ("view", "matrix")]:
        choose(page, group, name)
    token(page, "keys", 1).click()
    page.reload()
    page.wait_for_selector("#keys button")
    assert choices() == [["encoder"], ["1"], ["0", "2"], ["matrix"], ["king"]]
    page.evaluate("location.hash = 'kind=constructor&layer=9&heads=7,x&view=&keys=-1'")
    page.wait_for_selector("#stage.lines")
    assert choices() == saved


def test_a_users_text_stays_text(open_page, translator):
    text = "<!--<script> <img src=x>"
    attention = attention_of(translator, AWKWARD, text)
    # A vocabulary learned from such text would have it in whole tokens.
    attention.source_pieces[-2], attention.target_pieces[0] = "</script>", "<!--<script>"
    attention.source_pieces[-4:-2] = ["<b>", "&lt;"]
    page = open_page(attention.html())
    assert (page.text_content("#sentence"), page.text_content("#translation")) == (AWKWARD, text)
    assert page.title() == f"Attention: {AWKWARD}"
    assert page.locator(".tokens button").all_text_contents() == attention.target + attention.source
    assert {"🐕 1/4", "न 2/3", "</script>"} <= set(attention.source)


def test_two_in_one_notebook_keep_apart_and_fit_their_frames(open_page, translator, attention):
    other = attention_of(translator, AWKWARD, "Ein Hund.")
    outputs = attention._repr_html_() + other._repr_html_()
    page = open_page(f"<!doctype html><body style='background: #111; color: #eee'>{outputs}", ready="iframe")
    first, second = page.frames[1:]
    token(first, "queries", 1).click()
    choose(second, "layer", 1)
    token(second, "queries", 2).hover()
    assert shows(first, attention.weights["cross"][0, :, 1]) and shows(
        second, other.weights["cross"][1, :, 2]
    )
    assert second.text_content("#sentence") == AWKWARD and "\n" not in outputs
    for frame in (first, second):
        frame.wait_for_function("() => Math.abs(document.body.offsetHeight - innerHeight) <= 1")
        assert frame.get_attribute("html", "data-theme") == "dark"


def test_the_page_is_small(attention):
    weights = sum(array.size for array in attention.weights.values())
    assert len(attention.html()) < 33_000 + 1.5 * weights


def test_each_stack_offers_its_own_layers(browser, corpus):
    config = Config.preset("tiny", vocab_size=len(corpus.vocabulary), layers=4, decoder_layers=2)
    found = attention_of(Translator(Transformer(config), corpus.vocabulary), "A dog.", "Ein Hund.")
    page = browser.new_page()
    page.set_content(found.html("encoder", 3))
    page.wait_for_selector("#layer button")
    assert page.locator("#layer button").count() == 4
    page.click("#kind button:has-text('cross')")
    assert page.locator("#layer button").count() == 2 and "layer 1" in page.inner_text("#title")
    page.close()
