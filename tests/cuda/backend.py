"""Choose what `import cupy` gives: the real one where it finds a GPU, and otherwise the stand-in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, python_path

STAND_IN = Path(__file__).parent / "stand_in"
PRECISIONS = ["fp32", "tf32", "bf16", "fp16"]


def _has_gpu():
    probe = [sys.executable, "-c", "import cupy; cupy.cuda.runtime.getDeviceCount()"]
    return not os.environ.get("STAND_IN") and subprocess.run(probe, capture_output=True).returncode == 0


HAS_GPU = _has_gpu()
if not HAS_GPU:
    sys.path.insert(0, str(STAND_IN))

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a real GPU")
needs_stand_in = pytest.mark.skipif(HAS_GPU, reason="looks inside the stand-in: set STAND_IN=1")


def run_python(*arguments, stand_in=not HAS_GPU, root=ROOT, **variables):
    """In another process, with minitransformer taken from `root`."""
    folders = python_path(root, *[STAND_IN] * stand_in).split(os.pathsep)
    path = os.pathsep.join(folder for folder in folders if stand_in or folder != str(STAND_IN))
    environment = os.environ | {"PYTHONPATH": path, "STAND_IN": "1" * stand_in} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=1500)
