"""The lab, used as a visitor would: in a real browser, over HTTP."""

import base64
import json
import re
import shutil
import zipfile
import zlib
from functools import partial

import pytest
from lab.experiments import ATTENTION, EXPERIMENTS, LAYERS, SETTINGS
from playwright.sync_api import expect

from tests.lab.visiting import FILES, MASKS, PATIENCE, SHORT, edit, says, solved

pytestmark = pytest.mark.extras

SCALE = "scale = 1 / math.sqrt(q.shape[-1])"
PHONE = {"viewport": {"width": 390, "height": 750}, "has_touch": True, "is_mobile": True}

# Each way out that a worker has. The server would see any that got through.
WAYS_OUT = """
import js
print(js.eval('''
const url = "SITE/leak";
const attempt = (way) => { try { Promise.resolve(way()).catch(() => {}); return 1 } catch { return 0 } };
[
  () => WorkerGlobalScope.prototype.fetch.call(self, url, { mode: "no-cors" }),
  () => import(url),
  () => new EventSource(url),
  () => new WebSocket(url.replace("http", "ws")),
  () => new Worker("data:text/javascript,fetch('" + url + "', { mode: 'no-cors' }).catch(() => {})"),
  () => new FontFace("a", "url(" + url + ")").load(),
  () => { const request = new XMLHttpRequest(); request.open("GET", url, false); request.send() },
].forEach(attempt);
`origin ${origin}, storage ${[() => localStorage.length, () => indexedDB.open("a")].map(attempt)}`
'''))
import pathlib
print("secrets:", sum(b"# my " + b"secret" in path.read_bytes() for path in pathlib.Path().rglob("*.py")))
"""
NOTHING_REACHED = "origin null, storage 0,0\nsecrets: 0"


def train(page, runs):
    """The last loss of each run on the chart."""
    page.click("#train")
    expect(page.locator("#runs li")).to_have_count(runs, timeout=PATIENCE)
    says(page, "status", "Trained")
    return re.findall(r"loss ([\d.]+)", page.inner_text("#runs"))


def link(site, edits):
    view = json.dumps({"task": "reverse", "seed": 0, "experiment": "", "edits": edits})
    packed = base64.urlsafe_b64encode(zlib.compress(view.encode(), wbits=-15)).decode().rstrip("=")
    return f"{site.address}/index.html#view={packed}"


def with_ways_out(site):
    return link(site, {SETTINGS: SHORT + WAYS_OUT.replace("SITE", site.address)})


def test_by_keyboard_the_model_learns_while_its_maps_move_and_then_takes_an_input(visit):
    page = visit()
    page.focus("#task")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    says(page, "step", "step")
    frame = page.frame_locator("#attention")
    picture = partial(frame.locator("#overview canvas").last.evaluate, "canvas => canvas.toDataURL()")
    early = picture()
    says(page, "status", "It gets 40 of 40 exactly right")
    assert picture() != early and page.locator("#samples .right").count() == 4
    says(page, "gradients", "The gradients match")

    for typed, answer in [
        ("31415926", "→ 6 2 9 5 1 4 1 3"),
        ("<b>", "never seen '<'"),
        ("1" * 41, "1 to 40 tokens"),
    ]:
        page.fill("#input", typed)
        page.keyboard.press("Enter")
        says(page, "output", answer)
    assert frame.locator("#keys button").all_inner_texts() == [*"31415926", "</s>"]

    page.locator(".cm-content").focus()
    for key in ("Escape", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#train-too")).to_be_focused()


def test_an_edit_to_attention_is_what_trains_and_a_mistake_or_an_endless_loop_loses_nothing(visit):
    page = visit()
    edit(page, SHORT, SETTINGS)
    (plain,) = train(page, 1)
    edit(page, FILES[ATTENTION].replace(SCALE, "scale = 3.0"), ATTENTION)
    assert train(page, 2)[1] != plain

    edit(page, FILES[ATTENTION].replace("dscores * scale", "dscores"))
    page.click("#check")
    says(page, "gradients", "attention does not fit its forward pass: input 0 (q)")

    line = FILES[ATTENTION].partition(SCALE)[0].count("\n") + 1
    for mistake, error in [("scale = oops", "NameError"), ("scale = = 1", "SyntaxError")]:
        edit(page, FILES[ATTENTION].replace(SCALE, mistake), ATTENTION)
        page.locator(f"#files [value='{LAYERS}']").click()
        page.click("#train")
        says(page, "status", f"attention.py, line {line}: {error}")
        assert "".join(page.locator(".cm-lintRange-error").all_inner_texts()).strip() == mistake

    edit(page, FILES[ATTENTION].replace(SCALE, "while True: pass"))
    page.click("#train")
    page.wait_for_timeout(3000)  # to be in the loop
    page.click("#stop")
    says(page, "status", "endless loop")
    assert page.locator("#runs li").count() == 2
    assert "while True" in page.evaluate(f"localStorage['minitransformer/lab//{ATTENTION}']")
    page.click("#reset")
    assert train(page, 3)[2] == plain and len(page.workers) <= 1


def test_a_link_shows_its_edit_first_and_reaches_neither_the_network_nor_saved_work(visit, site):
    page = visit()
    edit(page, FILES[ATTENTION].replace(SCALE, "scale = 3.0"), ATTENTION)
    page.select_option("#task", "sort")
    page.click("#share")
    shared = page.input_value("#link")
    edit(page, FILES[ATTENTION] + "# my secret")
    before = page.evaluate("JSON.stringify(localStorage)")

    page.goto(shared)  # in the same tab, whose Python may have seen the visitor's work
    says(page, "changed", "attention.py")
    expect(page.locator(".cm-changedLine")).to_have_text("scale = 3.0")
    expect(page.locator(".cm-changedLine")).to_be_in_viewport()
    assert page.input_value("#task") == "sort" and page.locator("#mine").is_hidden()

    page.goto(with_ways_out(site))
    says(page, "changed", "settings.py")
    expect(page.locator("#python")).to_be_empty(timeout=PATIENCE)
    assert not page.inner_text("#printed") and not page.inner_text("#runs")
    train(page, 1)
    assert NOTHING_REACHED in page.inner_text("#printed")
    edit(page, "# typed by a guest")
    assert page.evaluate("JSON.stringify(localStorage)") == before
    assert not [path for path in site.requests if "leak" in path]

    for damaged in (shared[:-40], link(site, {"lab/run.py": "unseen"}), link(site, {SETTINGS: "#" * 10**7})):
        page.goto("about:blank")
        page.goto(damaged)
        expect(page.locator("#damaged")).to_be_visible()


def test_an_experiment_is_a_visible_edit_drawn_over_its_baseline_and_fits_a_phone(visit):
    page, one = visit(**PHONE, color_scheme="dark"), EXPERIMENTS["residual"]
    edit(page, "# my own", LAYERS)
    page.get_by_role("button", name=one.title).tap()
    says(page, "about", one.see)
    page.locator("#editor").scroll_into_view_if_needed()
    expect(page.locator(".cm-changedLine")).to_contain_text(one.new)
    # The experiment in full is in test_experiments.py.
    edit(page, one.baseline(FILES)[SETTINGS].replace('"steps": 120', '"steps": 5'), SETTINGS)
    page.tap("#train-too")
    says(page, "runs", "no residual")
    says(page, "status", "Trained for 5 steps")
    assert page.locator("#runs li").first.inner_text().startswith("the baseline: loss")
    expect(page.locator("#status")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.frame_locator("#attention").locator("html")).to_have_attribute("data-theme", "dark")
    page.reload()
    says(page, "about", one.see)
    page.get_by_role("button", name="None", exact=True).tap()
    page.locator("#editor").scroll_into_view_if_needed()
    page.locator(f"#files [value='{LAYERS}']").tap()
    expect(page.locator(".cm-changedLine")).to_have_text("# my own")


def test_in_firefox_too_an_edit_trains_and_a_link_reaches_nothing(site, tmp_path):
    from marionette_driver import Wait
    from marionette_driver.marionette import Marionette

    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox")
    firefox = Marionette(
        app="fxdesktop", bin=program, headless=True, port=0, gecko_log=str(tmp_path / "firefox.log")
    )
    find = partial(firefox.find_element, "css selector")

    def train(runs):
        find("#train").click()
        is_done = lambda _: find("#runs").text.count("loss") == runs and "Trained" in find("#status").text  # noqa: E731
        Wait(firefox, PATIENCE / 1000).until(is_done)
        return re.findall(r"loss ([\d.]+)", find("#runs").text)

    profile = firefox.instance.profile
    try:
        firefox.start_session()
        firefox.set_window_rect(width=1400, height=1000)
        firefox.navigate(with_ways_out(site))
        train(1)
        assert NOTHING_REACHED in find("#printed").text
        find(f"#files [value='{ATTENTION}']").click()
        # A click beside the line's text puts the cursor at its end.
        line = firefox.find_element("xpath", "//div[contains(@class, 'cm-line')][contains(., 'math.sqrt')]")
        firefox.actions.sequence("pointer", "mouse").pointer_move(200, 0, origin=line).click().perform()
        firefox.actions.sequence("key", "keyboard").send_keys(" * 9").perform()
        assert find(".cm-changedLine").text.strip() == f"{SCALE} * 9"
        plain, edited = train(2)
        assert plain != edited and not [path for path in site.requests if "leak" in path]
    finally:
        firefox.cleanup()
        profile.cleanup()


@pytest.mark.long
def test_a_failed_download_is_named_and_a_reload_mends_it(visit, site):
    file = next(site.folder.glob("project-*.zip"))
    content = file.read_bytes()
    try:
        file.write_bytes(b"A page that asks you to log in")
        says(page := visit(), "python", f"{file.name} is damaged")
    finally:
        file.write_bytes(content)
    page.reload()
    expect(page.locator("#python")).to_be_empty(timeout=PATIENCE)


def test_from_a_folder_it_names_the_command_that_serves_it(browser, site):
    page = browser.new_page()
    page.goto((site.folder / "index.html").as_uri())
    assert page.inner_text("#serve pre").endswith(f'127.0.0.1 --directory "{site.folder.parent.as_posix()}"')
    assert page.locator("main").is_hidden()
    page.close()


def test_the_download_is_small_and_holds_no_solution(site):
    assert sum(path.stat().st_size for path in site.folder.iterdir()) < 20e6
    with zipfile.ZipFile(next(site.folder.glob("project-*.zip"))) as project:
        published = b"".join(project.read(name) for name in project.namelist() if "exercises" in name)
    published += next(site.folder.glob("data-*.js")).read_bytes()
    answer = b"da = c * p * (dp - (dp * p).sum(axis=-1, keepdims=True))"
    assert answer.decode() in solved(MASKS) and answer not in published and b"# MISTAKE" not in published
