"""Run a lesson as a student might: from any folder, with no screen or network, redirected under cp1252."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.helpers import ROOT, python_path

LESSONS = sorted((ROOT / "lessons").glob("[0-9][0-9]_*.py"))

NO_NETWORK = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("this test has no network")

sys.addaudithook(refuse)
"""


def run_lesson(lesson, folder, *arguments, environment=None):
    """What it printed. It must succeed without a Python warning."""
    (folder / "site").mkdir(exist_ok=True)
    (folder / "site" / "sitecustomize.py").write_text(NO_NETWORK)
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "MPLBACKEND", "MINITRANSFORMER_DATA")
    variables = {name: value for name, value in os.environ.items() if name not in hidden} | {
        "PYTHONIOENCODING": "cp1252",
        "PYTHONPATH": python_path(folder / "site", ROOT),
        "MINITRANSFORMER_CACHE": str(folder / "cache"),
        "HF_HUB_CACHE": str(folder / "cache"),
        "OPENBLAS_NUM_THREADS": "1",  # two stall while other tests keep the cores busy
    }
    command = [sys.executable, lesson, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=folder, env=variables | (environment or {}), capture_output=True, timeout=1200
    )
    errors = done.stderr.decode()
    assert done.returncode == 0 and "Warning:" not in errors, errors
    return done.stdout.decode()


def saved_pictures(output):
    return [Path(name.strip()) for name in re.findall(r"^saved a (?:picture|page): (.*)$", output, re.M)]


def run_offline(number, folder):
    """What it printed. It must check something, and say where each of its pictures is."""
    (lesson,) = (path for path in LESSONS if int(path.name[:2]) == number)
    output = run_lesson(lesson, folder)
    assert "checked: " in output
    pictures = saved_pictures(output)
    assert pictures and sorted(pictures) == sorted((folder / "pictures").resolve().iterdir())
    assert all(path.name.startswith(lesson.name[:3]) and path.stat().st_size > 2000 for path in pictures)
    return output


def printed(output, label):
    return re.search(rf"^ *{label}: +(.*?)\s*$", output, re.M)[1]


def row(output, label):
    """The numbers in the first row of a table that has this label."""
    cells = re.search(rf"^  {re.escape(label)}  +(.*)$", output, re.M)[1]
    return np.array(re.sub("[,%]", "", cells).split(), float)
