"""The exercises' page, used as a student would: in a real browser, over HTTP."""

import json
import re
import subprocess
import sys
import zipfile
from functools import partial

import pytest
from marking.source import read_exercises
from playwright.sync_api import expect
from publishing.pack import students_pack

from tests.helpers import ROOT
from tests.lab.visiting import MASKS, SHORT, edit, says, solved

pytestmark = pytest.mark.extras

RECURSION = "    down = lambda value: value.inputs and down(value.inputs[0])\n    down(loss)\n"


def download(page, button, folder):
    with page.expect_download() as started:
        page.get_by_role("button", name=button).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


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
