"""What a visitor of the lab waits for, in Chromium. It needs the extra test-extras, and Node.js."""

import re
import shutil
import statistics
import sys
import tempfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

sys.path.append(str(Path(__file__).parents[1] / "lessons"))
from marking.source import read_exercises
from publishing import lab

RUNS = 5
sent: list[int] = []


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass

    def send_header(self, keyword: str, value: str) -> None:
        sent.extend([int(value)] if keyword == "Content-Length" else [])
        super().send_header(keyword, value)


def until(page: Page, name: str, pattern: str, start: float) -> float:
    """Seconds from `start` until an element's text matches."""
    matches = f"new RegExp({pattern!r}).test(document.getElementById({name!r}).textContent)"
    page.wait_for_function(matches, polling=20, timeout=120_000)
    return time.monotonic() - start


def report(name: str, seconds: list[float]) -> None:
    spread = f" ({min(seconds):.1f} to {max(seconds):.1f})" * (len(seconds) > 1)
    print(f"{name}: {statistics.median(seconds):.1f} s{spread}", flush=True)


def measure(page: Page, address: str) -> None:
    page.goto(address)
    until(page, "python", "^$", 0)
    print(f"first download: {sum(sent) / 1e6:.1f} MB")

    first_steps, learned, finished = [], [], []
    for seed in range(RUNS):
        page.goto("about:blank")
        start = time.monotonic()
        page.goto(address)
        page.evaluate("document.getElementById('train').click()")
        first_steps.append(until(page, "step", "step", start))
        page.click("#stop")
        until(page, "status", "Stopped", 0)
        page.fill("#seed", str(seed))
        start = time.monotonic()
        page.click("#train")
        learned.append(until(page, "score", "^40 of", start))
        finished.append(until(page, "status", "Trained", start))
    report("from opening the page to the first step", first_steps)
    report("from Train until all 40 tests are right", learned)
    report("from Train to the last step", finished)

    page.fill("#seed", "0")
    for task in ("sort", "translate", "text"):
        page.select_option("#task", task)
        until(page, "status", "^$", 0)
        start = time.monotonic()
        page.click("#train")
        report(f"the task {task}", [until(page, "status", "Trained", start)])
    for button in page.locator("#experiments button").all()[1:]:
        start = time.monotonic()
        button.click()
        until(page, "status", "^Training (?!the baseline)", 0)
        report(f"{button.inner_text()}, with its baseline", [until(page, "status", "Trained", start)])

    page.goto(f"{address}exercises.html")
    until(page, "python", "^$", 0)
    checks = []
    for exercise in read_exercises(lessons="1-9"):
        page.evaluate(f"location.hash = '{exercise.name}'")
        until(page, "path", exercise.name, 0)
        page.locator(".cm-content").press("ControlOrMeta+a")
        page.keyboard.insert_text(exercise.solved)
        start = time.monotonic()
        page.click("#check")
        checks.append(until(page, "status", exercise.name, start))
        assert re.search(r": (\d+) of \1 points", page.inner_text("#status"))
    report("checking a solved exercise", checks)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        lab.add_to(Path(folder, "site"))
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=Path(folder, "site")))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # With a profile on disk, the browser has a cache as large as a visitor's.
        browser = playwright.chromium.launch_persistent_context(
            Path(folder, "profile"), executable_path=shutil.which("chromium")
        )
        measure(browser.new_page(), f"http://127.0.0.1:{server.server_port}/lab/")


if __name__ == "__main__":
    main()
