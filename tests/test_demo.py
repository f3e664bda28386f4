"""The demo's stages, in seconds. tests/cli/test_commands.py gives it time to learn."""

import re

import minitransformer
from tests.test_selftest import shrink_selftest


def test_the_demo_shows_its_work_and_keeps_its_model(cli, monkeypatch, tmp_path):
    shrink_selftest(monkeypatch)
    done = cli("demo", "--out", tmp_path)
    assert done.status == 0 and "(should be: " in done.out and re.search(r"\d of 2 exactly right", done.out)
    assert len(minitransformer.load(tmp_path).translate(["The cow sings."])) == 1
    assert cli("demo", "--out", tmp_path).out == done.out
