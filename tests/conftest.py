import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import minitransformer
from minitransformer.cli import main
from minitransformer.data import prepare_files
from tests.helpers import ROOT, SMALL, toy_pairs, write_sides

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--extras", action="store_true", help="also run the tests marked extras")
    parser.addoption("--long", action="store_true", help="run every test, even those that take minutes")


def marks_left_out(config):
    if config.getoption("--long"):
        return []
    return ["long"] if config.getoption("--extras") else ["extras", "long"]


def pytest_ignore_collect(collection_path, config):
    """A file that is marked as a whole is not even imported, so it may import PyTorch at its top."""
    if "extras" in marks_left_out(config) and collection_path.match("test_*.py"):
        return "pytestmark = pytest.mark.extras" in collection_path.read_text(encoding="utf-8") or None
    return None


@pytest.hookimpl(tryfirst=True)  # so that -m sees the marks that are added here
def pytest_collection_modifyitems(config, items):
    kept, dropped = [], []
    for item in items:
        if {"playwright", "real_data"} & set(item.fixturenames):
            item.add_marker("extras")
        (dropped if any(map(item.get_closest_marker, marks_left_out(config))) else kept).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_terminal_summary(terminalreporter, config):
    if marks := marks_left_out(config):
        terminalreporter.line("Left out: " + ", ".join(f"tests marked {mark} (--{mark})" for mark in marks))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MINITRANSFORMER_DATA"):
        pytest.skip("needs real corpora: set MINITRANSFORMER_DATA (see docs/development.md)")
    return Path(os.environ["MINITRANSFORMER_DATA"])


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """200 toy pairs: an epoch is a few batches of the SMALL model."""
    folder = tmp_path_factory.mktemp("corpus")
    pairs = toy_pairs(240)
    splits = {"train": pairs[:200], "valid": pairs[200:220], "test": pairs[220:]}
    files = {name: write_sides(folder / name, split) for name, split in splits.items()}
    return prepare_files(folder / "data", **files, vocabulary=480)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, corpus):
    """A run that has learned enough to end its sentences. Do not change it: use `run_copy`."""
    run = tmp_path_factory.mktemp("trained") / "run"
    changes = {"d_model": 32, "d_ff": 48, "warmup": 30, "save_every": 40}
    minitransformer.train(corpus, run, SMALL | changes, stop_after=120, threads=1, progress=False)
    return run


@pytest.fixture(scope="session")
def playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="session")
def browser(playwright):
    names = "chromium", "chromium-browser", "google-chrome"
    program = os.environ.get("MINITRANSFORMER_BROWSER") or next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("needs Chromium or Chrome: put it on PATH, or name it in MINITRANSFORMER_BROWSER")
    return playwright.chromium.launch(executable_path=program)


@pytest.fixture
def new_tab(browser):
    """The test fails if a tab throws, asks for an address that is not allowed, or logs a bad message."""
    contexts, problems = [], []

    def new_tab(is_allowed, is_bad, same_browser=False, **options):
        if not (same_browser and contexts):
            contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: is_bad(message) and problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: is_allowed(request.url) or problems.append(request.url))
        return page

    yield new_tab
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture
def run_copy(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "run"))


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def copy(tmp_path):
    """A folder with the source, to edit."""
    for package in ("autograd", "minitransformer"):
        ignored = shutil.ignore_patterns("trained", "__pycache__")
        shutil.copytree(ROOT / package, tmp_path / package, ignore=ignored)
    return tmp_path
