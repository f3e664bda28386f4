import ast
import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import PROGRAM, ROOT

# What each package may import of ours, apart from the single modules at the top of minitransformer.
LAYERS = {
    "autograd": set(),
    "ops": {"autograd"},
    "data": {"autograd"},
    "model": {"autograd", "ops", "data"},
    "scoring": {"data"},
    "decoding": {"autograd", "ops", "model", "data", "scoring"},
    "training": {"autograd", "ops", "model", "data", "decoding"},
    "cuda": {"autograd", "ops", "training"},
    "parsing": {"autograd", "model", "data", "decoding"},
    "plots": {"autograd", "model", "data", "decoding", "training", "parsing"},
    "experiments": {"autograd", "ops", "model", "data", "scoring", "decoding", "training", "plots"},
}


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_one_way(package):
    folder = ROOT / package if package == "autograd" else ROOT / "minitransformer" / package
    imported = set()
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names]
                imported |= {name.removeprefix("minitransformer.").partition(".")[0] for name in names}
    assert package in imported
    assert imported & {*LAYERS, "cli", "torch", "benchmarks", "tests"} <= LAYERS[package] | {package}


@pytest.mark.extras
def test_the_wheel_runs_from_any_folder(tmp_path, trained):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "m30k", "run", "runs")
    )
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source], check=True
    )
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True
    )

    def files(root):
        return {
            path.relative_to(root)
            for name in ("autograd", "minitransformer")
            for path in (root / name).rglob("*.*")
            if "__pycache__" not in path.parts
        }

    assert files(tmp_path / "site") == files(ROOT) and not (tmp_path / "site" / "tests").exists()
    program = (
        "import minitransformer as m, sys; print(m.__file__, len(m.load(sys.argv[1]).translate(['A dog.'])))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output(
        [sys.executable, "-c", program, trained], cwd=tmp_path, env=environment, text=True
    )
    assert printed.strip() == f"{tmp_path / 'site' / 'minitransformer' / '__init__.py'} 1"

    # The page is made of three files that are not Python.
    command = [*PROGRAM, "attention", trained, "A dog.", "--out", "page.html"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True)
    for name in ("page.css", "page.js"):
        assert (ROOT / "minitransformer" / "plots" / name).read_text() in (tmp_path / "page.html").read_text()


# The libraries are imported first, since they know their own way round Windows.
WITHOUT_POSIX = """
import os, signal, sys, pytest, torch, hypothesis, matplotlib.pyplot, nbclient, sacrebleu, xopen
for name in ("SIGKILL", "SIGHUP", "SIGSTOP", "SIGCONT", "SIGUSR1", "SIGALRM", "SIGQUIT", "SIGXCPU"):
    vars(signal).pop(name, None)
for name in ("killpg", "setsid", "geteuid", "mkfifo", "chown", "fork", "sysconf"):
    vars(os).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pty", "pwd"]))
sys.exit(pytest.main(["--collect-only", "--long", "-q", "-o", "addopts="]))
"""


@pytest.mark.extras
def test_the_tests_collect_without_what_windows_lacks():
    environment = os.environ | {"PYTEST_ADDOPTS": ""}
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_POSIX], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:]
