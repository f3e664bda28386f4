"""The lab and its exercises, used as a visitor would: in a real browser, over HTTP."""

import base64
import json
import re
import shutil
import subprocess
import sys
import threading
import zipfile
import zlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from lab.experiments import ATTENTION, EXPERIMENTS, LAYERS, SETTINGS
from marking.source import read_exercises
from playwright.sync_api import expect
from publishing import lab
from publishing.pack import students_pack

from tests.helpers import ROOT

pytestmark = pytest.mark.extras

FILES = lab.editors_files()
SHORT = FILES[SETTINGS].replace('"steps": 300', '"steps": 8')
SCALE = "scale = 1 / math.sqrt(q.shape[-1])"
MASKS = "ex04_masks_and_heads"
RECURSION = "    down = lambda value: value.inputs and down(value.inputs[0])\n    down(loss)\n"
PHONE = {"viewport": {"width": 390, "height": 750}, "has_touch": True, "is_mobile": True}
PATIENCE = 90_000  # milliseconds. Other tests keep the cores busy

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


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("needs Node.js")
    root, requests = tmp_path_factory.mktemp("lab"), []
    lab.installed_tools()  # here a failure is an error
    lab.add_to(root / "site")

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/site/lab"  # below the root, as on GitHub Pages
        yield SimpleNamespace(address=address, folder=root / "site" / "lab", requests=requests)
        server.shutdown()


@pytest.fixture
def visit(browser, site):
    """Opens a tab. The test fails if one throws, or asks for anything outside the site."""
    contexts, problems = [], []

    def visit(name="index.html", **device):
        if device or not contexts:
            contexts.append(browser.new_context(**device))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", problems.append)
        page.on(
            "request",
            lambda one: re.match(f"{site.address}|blob:|data:", one.url) or problems.append(one.url),
        )
        page.goto(name if "://" in name else f"{site.address}/{name}")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not problems


def says(page, name, text):
    expect(page.locator(f"#{name}")).to_contain_text(text, timeout=PATIENCE)


def edit(page, text, file=None):
    if file:
        page.locator(f"#files [value='{file}']").click()
    page.locator(".cm-content").focus()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(text)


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


def download(page, button, folder):
    with page.expect_download() as started:
        page.get_by_role("button", name=button).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def solved(name):
    return read_exercises(lessons=name[2:4])[0].solved


# The lab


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


# The exercises


def test_an_exercise_is_hinted_solved_kept_downloaded_graded_and_trained_with(visit, tmp_path):
    page, right = visit("exercises.html#ex04"), solved(MASKS)
    edit(page, right.replace("c = q.shape[-1] ** -0.5", "c = 1").replace("(ids != PAD)", "(oops != PAD)"))
    page.keyboard.press("ControlOrMeta+Enter")
    says(page, "marks", "Hint: The scores are not divided by √d_k.")
    assert "oops" in "".join(page.locator(".cm-lintRange-error").all_inner_texts())
    assert page.locator("#use").is_hidden()
    page.keyboard.type("# still at the end")
    expect(page.locator(".cm-line").last).to_have_text("# still at the end")

    other_tab = visit("exercises.html#ex04")
    edit(other_tab, "# Gödel's\n" + right)
    expect(page.locator("#marks")).to_have_class("stale")
    other_tab.close()
    page.reload()
    page.click("#check")
    says(page, "status", re.compile(r": (\d+) of \1 points"))

    handed_in = download(page, "Download all", tmp_path)
    assert download(page, "Download this file", tmp_path).read_text(encoding="utf-8") == "# Gödel's\n" + right
    grade = [
        sys.executable,
        ROOT / "lessons/course.py",
        "grade",
        handed_in,
        "--lessons=4",
        "--json",
        "--unconfined",
    ]
    (row,) = json.loads(subprocess.check_output(grade))
    assert row["points"] == row["max_points"] > 0

    page.evaluate("text => localStorage['minitransformer/lab//lab/settings.py'] = text", SHORT)
    page.get_by_role("link", name="Train with my attention").click()
    says(page, "status", "Trained for 8 steps")
    assert "your masked_attention" in page.inner_text("#runs")
    expect(page.frame_locator("#attention").locator("#overview canvas")).to_have_count(4)


def test_files_are_loaded_back_however_they_were_saved_and_replace_nothing_unasked(visit, tmp_path):
    def load(name, content):
        (tmp_path / name).write_bytes(content)
        page.set_input_files("#upload", tmp_path / name)

    page, right = visit("exercises.html"), solved(MASKS)
    kept = partial(page.evaluate, f"localStorage['minitransformer/exercises/{MASKS}.py']")
    load(f"{MASKS} (1).py", right.replace("\n", "\r\n").encode("utf-8-sig"))
    says(page, "status", f"Loaded {MASKS}.")
    assert kept() == right
    expect(page.locator("#path")).to_contain_text(MASKS)

    load("notes.txt", b"Nothing")
    says(page, "status", "No answer was found")
    for content in (b"", students_pack()[f"exercises/{MASKS}.py"]):
        page.evaluate("document.getElementById('status').textContent = ''")
        load(f"{MASKS}.py", content)
        says(page, "status", "No answer was found")
    with zipfile.ZipFile(tmp_path / "made.zip", "w") as archive:
        archive.writestr(f"exercises/{MASKS}.py", right + "# later\n")
        archive.writestr("exercises/ex01_attention.py", students_pack()["exercises/ex01_attention.py"])
    load("exercises.zip", (tmp_path / "made.zip").read_bytes())  # Playwright answers No
    says(page, "status", "Nothing was changed")
    assert kept() == right
    page.once("dialog", lambda dialog: dialog.accept())
    load("exercises.zip", (tmp_path / "made.zip").read_bytes())
    says(page, "status", "Loaded")
    assert kept() == right + "# later\n"


@pytest.mark.long
def test_a_deep_graph_is_marked_as_by_check_py_whatever_an_earlier_answer_did(visit):
    page = visit("exercises.html#ex02")
    recursive = solved("ex02").replace("    loss.grad = 1.0", RECURSION + "    loss.grad = 1.0")
    for text, points in [("import sys; sys.setrecursionlimit(9999)\n" + recursive, 10), (recursive, 9)]:
        edit(page, text)
        page.click("#check")
        says(page, "status", f"{points} of 10")


@pytest.mark.long
def test_every_exercise_gets_full_marks_in_the_page(visit):
    page = visit("exercises.html")
    for exercise in read_exercises(lessons="1-9"):
        page.evaluate(f"location.hash = '{exercise.name[:4]}'")
        says(page, "path", exercise.name)
        edit(page, exercise.solved)
        page.click("#check")
        points = sum(part.points for part in exercise.parts)
        says(page, "status", f"{exercise.name}: {points} of {points} points")
    page = visit("index.html#mine")
    says(page, "status", re.compile("It gets (3[5-9]|40) of 40"))
    assert page.inner_text("#runs").count("your ") == 9
