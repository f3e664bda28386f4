"""What the tests of both pages share."""

from lab.experiments import SETTINGS
from marking.source import read_exercises
from playwright.sync_api import expect
from publishing import lab

FILES = lab.editors_files()
SHORT = FILES[SETTINGS].replace('"steps": 300', '"steps": 8')
MASKS = "ex04_masks_and_heads"
PATIENCE = 90_000  # milliseconds. Other tests keep the cores busy


def says(page, name, text):
    expect(page.locator(f"#{name}")).to_contain_text(text, timeout=PATIENCE)


def edit(page, text, file=None):
    if file:
        page.locator(f"#files [value='{file}']").click()
    page.locator(".cm-content").focus()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(text)


def solved(name):
    return read_exercises(lessons=name[2:4])[0].solved
