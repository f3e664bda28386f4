"""The site, used as a student would: in a real browser, from its folder and over HTTP."""

import os
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from tests.helpers import ROOT, contents
from tests.lessons.test_publishing import (
    NOT_INSTALLED,
    build,
    check_site,
    code_of,
    copy_of_clone,
    run_cells,
    start_up,
    went_well,
)

pytestmark = pytest.mark.extras

GRADIENT, NORM, DECODING = "03_attention_gradient", "06_layer_norm", "10_decoding"
ZIP = "minitransformer-course.zip"
PACK = "minitransformer-exercises.zip"
PHONE = {"viewport": {"width": 390, "height": 750}, "has_touch": True, "is_mobile": True}
LAPTOP = {"viewport": {"width": 1280, "height": 800}}
STRAYS = [
    ".env",
    ".venv/lib/module.py",
    "docs/mine.md",
    "m30k/train.txt",
    "submissions/ada/ex01_attention.py",
    "lessons/20_draft.py",
    "lessons/notes.py",
    "lessons/exercises/ex03_exam.py",
    "lessons/exercises/ex20_exam.py",
    "lessons/marking/mine.py",
    "minitransformer/cli/mine.py",
    "minitransformer/cuda/mine.cu",
    "minitransformer/ops/mine.py",
    "minitransformer/trained/mine/config.json",
    "recipes/mine.toml",
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Built from a copy that has no git, and has files of its user's lying about."""
    folder = tmp_path_factory.mktemp("build")
    clone = copy_of_clone(folder / "clone")
    for name in STRAYS:
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_text("# not for publication\n")
    lesson = (clone / "lessons" / f"{NORM}.py").read_text(encoding="utf-8")
    questions = re.findall(r"^# (\d+\. )", lesson.partition("Things to try")[2], re.M)
    (clone / "lessons" / "answers").mkdir(exist_ok=True)
    (clone / "lessons" / "answers" / "06.md").write_text("".join(f"{n}A quokka: $x^2$.\n" for n in questions))
    done = build(folder / "out", "--only", GRADIENT, NORM, DECODING, clone=clone)
    assert went_well(done), done.stderr
    return folder / "out" / "site"


@pytest.fixture(scope="module", params=["folder", "http"])
def address(request, site):
    if request.param == "folder":
        yield site.as_uri()
        return
    # Below the server's root, as on GitHub Pages.
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site.parent)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/site"
        server.shutdown()


@pytest.fixture
def visit(new_tab, address):
    """Opens a page. The test fails if it throws, logs an error, or asks for anything outside the site."""

    def is_error(message):
        return message.type == "error" and not message.location["url"].endswith("favicon.ico")

    def visit(name, device=LAPTOP):
        page = new_tab(lambda url: address in url, is_error, **device)
        page.set_default_timeout(10_000)
        page.goto(f"{address}/{name}.html")
        page.evaluate("window.MathJax?.startup.promise.then(() => null)")
        return page

    return visit


def download(page, link, folder):
    with page.expect_download() as started:
        page.get_by_role("link", name=link, exact=True).first.click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def test_the_site_shows_mathematics_output_and_pictures_with_no_network(browser, site):
    shown = check_site(browser, site)
    assert list(shown) == ["index", "course", GRADIENT, NORM, DECODING]
    syllabus, lesson = shown["course"], shown[NORM]
    assert syllabus["tables"] >= 2 and (site / f"{NORM}.html").as_uri() in syllabus["links"]
    assert any(link.endswith("minitransformer/ops/attention.py.html") for link in syllabus["links"])
    assert lesson["formulas"] > 10 and lesson["pictures"] and "checked: " in lesson["output"]


@pytest.mark.parametrize("address", ["http"], indirect=True)
def test_the_home_page_says_what_this_is_and_leads_to_the_lab_the_course_and_the_manual(visit):
    page = visit("index", PHONE)
    article = page.locator("article")
    expect(article.locator("p").first).to_contain_text("from scratch in Python")
    assert "http.server" not in article.inner_text()  # the reader has the lab already
    for name, shown in [("the lab", "built without the lab"), ("the course", "Set-up")]:
        expect(link := article.get_by_role("link", name=name).first).to_be_in_viewport()
        link.tap()
        expect(article).to_contain_text(shown)
        page.go_back()
    article.get_by_role("link", name="the manual").first.tap()
    page.locator(":target").get_by_role("link", name="Commands", exact=True).click()
    expect(page.locator("h1")).to_contain_text("Commands")


@pytest.mark.parametrize("address", ["http"], indirect=True)
def test_the_sidebar_has_the_lab_the_lessons_and_every_page_of_the_docs(visit, address):
    page = visit("search")
    links = page.locator(".sidebar-tree a").evaluate_all("links => links.map(link => link.href)")
    docs = [f"source/docs/{path.stem}" for path in ROOT.glob("docs/*.md")]
    for name in ["lab/index", "lab/exercises", "course", NORM, *docs]:
        assert links.count(f"{address}/{name}.html") == 1, name
    page.locator(".caption:has-text('For teachers') + ul").get_by_role("link", name="Plans").click()
    expect(page.locator("h1")).to_contain_text("Plans for a term")


def test_a_lesson_links_to_the_files_that_it_names_and_imports(visit):
    page = visit(NORM)
    page.locator("p a", has_text="minitransformer/ops/layer_norm.py").last.click()
    expect(page.locator("article pre")).to_contain_text("def add_and_norm(")
    for name, code in [("autograd/ops.py", "def op("), ("lessons/kit.py", "def agree(")]:
        page.go_back()
        page.locator("details").first.evaluate("details => details.open = true")
        page.locator("details").first.get_by_role("link", name=name).click()
        expect(page.locator("article pre")).to_contain_text(code)


def test_the_downloads_are_saved_as_files(visit, site, tmp_path):
    page = visit(NORM)
    for link, original in [
        ("a notebook", site.parent / "notebooks" / f"{NORM}.ipynb"),
        ("a script", site.parents[1] / "clone" / "lessons" / f"{NORM}.py"),
        (ZIP, site / ZIP),
        (PACK, site / PACK),
    ]:
        saved = download(page, link, tmp_path)
        assert (saved.name, saved.read_bytes()) == (original.name, original.read_bytes())
    page.get_by_role("link", name="the set-up").click()
    for name in (ZIP, PACK):
        assert download(page, name, tmp_path).read_bytes() == (site / name).read_bytes()


def test_a_lesson_links_to_its_exercise_in_the_lab_if_it_has_one(site):
    def links(name):
        article = (site / f"{name}.html").read_text(encoding="utf-8").partition("<article")[2]
        return re.findall(r'href="(lab/exercises[^"]*)"', article.partition("</article")[0])

    assert links(GRADIENT) == ["lab/exercises.html#ex03"] and not links(DECODING)
    assert links("course") == ["lab/exercises.html"]


def test_the_pack_checks_answers_and_holds_no_solution_and_no_file_of_the_users(site, tmp_path):
    zipfile.ZipFile(site / PACK).extractall(tmp_path)
    files = contents(folder := tmp_path / Path(PACK).stem)
    numbers = [int(name[12:14]) for name in sorted(files) if name.startswith("exercises/")]
    assert numbers == [*range(1, 10), 10, 10]  # the lab's, and those of the lessons that were built
    assert not [name for name, content in files.items() if b"not for publication" in content]
    assert all(b"raise NotImplementedError" in files[f"exercises/ex{name}.py"] for name in (GRADIENT, NORM))

    shutil.copy(ROOT / "tests" / "coursework" / "answers" / f"ex{GRADIENT}.py", folder / "exercises")
    done = subprocess.run([sys.executable, "check.py", "3", "6"], cwd=folder, capture_output=True, text=True)
    assert done.stdout.endswith("13 of 23 points\n"), done.stderr


def test_the_zip_holds_no_file_of_the_users_and_no_solution(site):
    with zipfile.ZipFile(site / ZIP) as archive:
        names = {name.partition("/")[2] for name in archive.namelist()}
    assert not names & set(STRAYS) and not [name for name in names if "exercises" in name]
    assert {f"lessons/{NORM}.py", "lessons/kit.py", "recipes/wmt14-en-de-base.toml", "LICENSE"} <= names
    assert {"lessons/paper_run/__init__.py", "lessons/paper_run/pace.py"} <= names
    assert not [name for name, content in contents(site).items() if b"not for publication" in content]


def test_the_zip_holds_the_whole_library_and_every_recipe(site):
    listed = subprocess.run(
        ["git", "-C", ROOT, "ls-files", "autograd", "minitransformer", "recipes"], capture_output=True
    )
    if not listed.stdout:
        pytest.skip("needs git, to say which files are the library's")
    with zipfile.ZipFile(site / ZIP) as archive:
        assert set(listed.stdout.decode().split()) <= {name.partition("/")[2] for name in archive.namelist()}


def test_a_notebook_runs_with_the_zip_alone(site, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", start_up(tmp_path / "start-up", NOT_INSTALLED))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    (tmp_path / ZIP).write_bytes((site / ZIP).read_bytes())
    printed = run_cells(tmp_path, *code_of(nbformat.read(site.parent / "notebooks" / f"{NORM}.ipynb", 4)))
    assert (
        printed[0].endswith(str(tmp_path.resolve() / "minitransformer-clone")) and "checked: " in printed[-1]
    )


def test_a_script_runs_with_the_zip_alone(site, tmp_path):
    zipfile.ZipFile(site / ZIP).extractall(tmp_path)
    folder = tmp_path / "minitransformer-course"
    installed = start_up(tmp_path / "installed", NOT_INSTALLED)
    run = partial(subprocess.check_output, cwd=folder, env=os.environ | {"PYTHONPATH": installed}, text=True)
    run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--no-build-isolation",
            "--target",
            installed,
            ".",
        ]
    )
    assert "checked: " in run([sys.executable, f"lessons/{NORM}.py"])
    assert run(
        [sys.executable, "-P", "-m", "minitransformer", "translate", "en-de-tiny"], input="A dog."
    ).strip()


def test_no_folder_of_this_machine_is_published(site):
    files = contents(site)
    for archive in map(zipfile.ZipFile, (site / ZIP, site / PACK)):
        files |= {name: archive.read(name) for name in archive.namelist()}
    for folder in (ROOT, site.parents[1], Path.home() / ".cache", sys.prefix):
        assert not [name for name, content in files.items() if str(folder).encode() in content]


MEASURE = """() => {
    const all = selector => [...document.querySelectorAll(selector)].filter(node => node.checkVisibility());
    const column = document.querySelector("article").getBoundingClientRect();
    const wide = all("article :not(mjx-container, mjx-container *)").filter(node =>
        node.scrollWidth > node.clientWidth + 1 && getComputedStyle(node).overflowX !== "visible");
    const formulas = all("div.math svg").map(svg => [svg.getBoundingClientRect(), svg.width.baseVal.value]);
    return {
        formulas: formulas.length,
        cut: formulas.filter(([box]) => box.left < column.left - 1 || box.right > column.right + 1).length,
        smallest: Math.min(1, ...formulas.map(([box, natural]) => box.width / natural)),
        scrolling: wide.length,
        signs: wide.filter(node => getComputedStyle(node, "::before").content.includes("scroll")).length,
        page: document.documentElement.scrollWidth,
    };
}"""


def test_equations_are_whole_and_whatever_scrolls_says_so(visit):
    page = visit(NORM, PHONE)
    found = page.evaluate(MEASURE)
    assert found["formulas"] > 10 and not found["cut"] and found["smallest"] > 0.8 and found["page"] == 390
    assert found["signs"] == found["scrolling"] > 5
    page.set_viewport_size(LAPTOP["viewport"])
    expect(page.locator(".scrolls")).to_have_count(0)
    assert page.evaluate(MEASURE)["scrolling"] == 0


def test_a_picture_is_described_and_a_tap_enlarges_it(visit, site):
    page = visit(DECODING, PHONE)
    script = (site.parents[1] / "clone" / "lessons" / f"{DECODING}.py").read_text(encoding="utf-8")
    alts = [image.get_attribute("alt") for image in page.locator("article img").all()]
    assert len(set(alts)) > 1 and all(len(alt) > 20 and alt[:20] in script for alt in alts)

    image = page.locator("article img").last
    natural = image.evaluate("image => image.naturalWidth")
    assert image.bounding_box()["width"] < 390 < natural
    image.tap()
    assert image.bounding_box()["width"] == natural and page.evaluate(MEASURE)["page"] == 390
    page.get_by_role("button", name="Fit the picture").tap()
    assert image.bounding_box()["width"] < 390


def test_the_search_puts_the_right_lesson_first_and_gives_no_answer_away(visit):
    def search(words):
        with page.expect_navigation():
            page.locator("input[name=q]").last.fill(words)
            page.keyboard.press("Enter")
        return page.locator("#results li")

    page = visit("index")
    assert search("quokka").count() == 0 and "No section" in page.inner_text("#found")
    assert search("beam search").first.inner_text().startswith("10. ")
    first = search("layer normalization").first
    assert first.inner_text().startswith("6. ") and len(first.locator("p").inner_text()) > 100
    assert "norm" in first.locator("mark").all_inner_texts()
    first.locator("a").click()
    expect(page.locator(":target > h2")).to_contain_text("norm", ignore_case=True)


SEARCHES = {
    "--steps": "Commands › train",
    "—beam": "Commands › translate",  # as a phone types it
    "--lessons": "For instructors › The pack",
    "install": "The course › Set-up",
    "setup": "The course › Set-up",
    "LayerNorm": "6. Residuals",
    "dropout-gradient": "6. Residuals",
}


def test_the_search_knows_flags_and_words_however_they_are_joined(browser, site):
    with browser.new_page() as page:
        for words, first in SEARCHES.items():
            page.goto(f"{site.as_uri()}/search.html?q={words}")
            assert page.locator("#results li").first.inner_text().startswith(first), words
        page.goto(f"{site.as_uri()}/search.html?q=--beam")
        assert set(page.locator("#results mark").all_inner_texts()) == {"--beam"}


def test_each_answer_is_folded_under_its_question(visit):
    page = visit(NORM, PHONE)
    questions = page.locator("#things-to-try > ol > li")
    assert {question.locator("details:not([open])").count() for question in questions.all()} == {1}
    answer = questions.last.locator("p", has_text="A quokka")
    expect(answer).to_be_hidden()
    questions.last.locator("summary").tap()
    assert answer.is_visible() and 10 < answer.locator("svg").bounding_box()["width"] < 30


def test_the_embedded_attention_follows_the_theme_and_shows_its_numbers_on_a_phone(visit):
    page = visit(DECODING, PHONE)
    frame = page.frame_locator("iframe")
    expect(frame.locator("html")).to_have_attribute("data-theme", "light")
    page.locator(".theme-toggle:visible").first.tap()
    expect(frame.locator("html")).to_have_attribute("data-theme", "dark")

    page.add_style_tag(content="html { scroll-behavior: auto }")
    token = frame.locator("#queries button").nth(1)
    token.tap()
    expect(frame.locator("#sheet")).to_be_in_viewport(ratio=0.99)
    box, sheet = token.bounding_box(), frame.locator("#sheet").bounding_box()
    assert 0 <= box["y"] < box["y"] + box["height"] <= sheet["y"] < sheet["y"] + sheet["height"] <= 751

    page.get_by_role("link", name="Open this on its own page").click()
    page.locator("#queries button").nth(2).tap()
    page.reload()
    expect(page.locator("#queries button").nth(2)).to_have_attribute("aria-pressed", "true")
