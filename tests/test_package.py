import ast
import configparser
import os
import re
import shutil
import subprocess
import sys

import pytest

from minitransformer import UserError
from minitransformer.system.machine import memory_bytes
from minitransformer.training.parallel import run_ranks
from tests.helpers import PROGRAM, ROOT, python_path


@pytest.mark.extras
def test_the_wheel_runs_from_any_folder(tmp_path, trained):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "m30k", "run")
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
    environment = os.environ | {"PYTHONPATH": python_path(tmp_path / "site")}
    printed = subprocess.check_output(
        [sys.executable, "-c", program, trained], cwd=tmp_path, env=environment, text=True
    )
    assert printed.strip() == f"{tmp_path / 'site' / 'minitransformer' / '__init__.py'} 1"

    # The page is made of three files that are not Python.
    command = [*PROGRAM, "attention", trained, "A dog.", "--out", "page.html"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True)
    for name in ("page.css", "page.js"):
        assert (ROOT / "minitransformer" / "plots" / name).read_text() in (tmp_path / "page.html").read_text()


def test_a_plain_install_is_small_and_lists_all_that_the_library_imports():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg", encoding="utf-8")
    lines = settings["options"]["install_requires"].split()
    assert len(lines) <= 15 and not [line for line in lines if re.search(r"\[|\.dev", line)]

    imported = set()
    for path in [*ROOT.glob("autograd/*.py"), *ROOT.glob("minitransformer/**/*.py")]:
        if path.parent.name != "cuda":
            for node in ast.parse(path.read_bytes()).body:  # an extra's package is imported in a function
                if isinstance(node, ast.Import | ast.ImportFrom):
                    imported.add(getattr(node, "module", node.names[0].name).partition(".")[0])
    listed = {re.split(r"\W", line)[0] for line in lines}
    assert imported - sys.stdlib_module_names - listed == {"autograd", "minitransformer"}


@pytest.mark.parametrize("missing", ["cloudpickle", "loky.backend.process"])
def test_starting_ranks_names_the_extra_that_it_needs(missing, monkeypatch):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(UserError, match=r"this needs (cloudpickle|loky): .*\.\[gpus\]"):
        run_ranks(print, 2)


def test_the_memory_of_this_machine_is_measured_and_not_guessed():
    assert memory_bytes() > 10**8 and memory_bytes() != 2**40


# The libraries are imported first, since they know their own way round Windows.
WITHOUT_POSIX = """
import os, signal, sys, pytest, torch, hypothesis, matplotlib.pyplot, nbclient, sacrebleu, xopen
import peft, transformers.models.llama.modeling_llama, transformers.models.t5.modeling_t5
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


CORE = """
import sys

class OnlyTheCore:
    def find_spec(self, name, path=None, target=None):
        core = {*sys.stdlib_module_names, "numpy", "msgspec", "autograd", "minitransformer"}
        if name.partition(".")[0] not in core and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, OnlyTheCore())
import numpy as np
from minitransformer import Config, DecoderOnly, Muon, Transformer
from minitransformer.decoding import beam_search, sampling, stepping
from minitransformer.training import learning_rate

for kind in (Transformer, DecoderOnly):
    model, ids = kind(Config.preset("toy", vocab_size=9)), np.array([[5, 6, 3]])
    model.loss(ids, ids).smoothed.backward()
    Muon(model.parameters()).step(learning_rate(1, 64, 10))
    print(len(beam_search(lambda *a: stepping.next_token(model, *a), model.first_state(ids), [4])))
"""


def test_the_core_runs_with_only_numpy_and_msgspec():
    done = subprocess.run([sys.executable, "-c", CORE], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == ["1", "1"], done.stderr
