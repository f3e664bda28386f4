"""The kernels on the CPU again: with the address and alignment sanitizers, and the threads in reverse."""

import subprocess

from tests.cuda.backend import run_python
from tests.cuda.test_failures import LOSS_ON_BOTH
from tests.helpers import plant


def sanitized(*arguments, **options):
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    variables = {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}
    return run_python(
        *arguments, stand_in=True, STAND_IN_SANITIZE="1", STAND_IN_BACKWARDS="1", **variables, **options
    )


def test_no_kernel_strays():
    done = sanitized("-m", "pytest", "tests/cuda/test_kernels.py", "-q", "-x", "-s", "-k", "not tf32")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:3000]


def test_a_planted_write_past_the_end_is_caught(copy):
    plant(
        copy / "minitransformer/cuda/adam.cu",
        "store(v + place, square, left)",
        "store(v + place, square, left + 1)",
    )
    done = sanitized("-c", LOSS_ON_BOTH, root=copy)
    assert done.returncode != 0 and "heap-buffer-overflow" in done.stderr
