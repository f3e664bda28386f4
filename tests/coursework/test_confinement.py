"""A submission reaches nothing but its own files. Each test aims at a file, socket or process of its own."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from marking import spawning

from benchmarks.grading import TROUBLES, troubled, write_submission
from tests.coursework.helpers import CAN_CONFINE, EX01, SECOND, lost
from tests.helpers import ROOT, contents

pytestmark = [pytest.mark.extras, pytest.mark.skipif(not CAN_CONFINE, reason="needs Linux or macOS")]
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
OLD_KERNEL = "import landlock.plumbing; landlock.plumbing.SYSCALL_CREATE_RULESET = 9999"


@pytest.fixture
def outcome(mark):
    """What the feedback says of some code that runs as the file loads: its error, or nothing."""

    def run(code):
        row = mark({EX01: f"import os, socket, subprocess\n{code}\n{SECOND[EX01]}"}, 1)
        assert not lost(row)
        return "\n".join(row.exercises[0].notes)

    return run


@pytest.fixture
def new_servers(monkeypatch):
    """Runners take their environment from the server that forks them."""
    monkeypatch.setattr(spawning, "_idle", [])


@pytest.fixture
def bystander():
    """A process of the marker's."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process


def test_confinement_changes_no_mark(solved, mark, tmp_path):
    assert not lost(mark(solved, confined=True)) and not lost(mark(SECOND, confined=True))
    for kind in TROUBLES:
        path = troubled(tmp_path, kind, solved)
        assert mark(path, 1, seconds=1, confined=True) == mark(path, 1, seconds=1, confined=False)


def test_it_cannot_read_the_clone_even_if_that_is_on_the_path(outcome, pack, monkeypatch, new_servers):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "lessons")]))
    for path in (
        ROOT / "lessons" / "exercises" / f"{EX01}.py",
        ROOT / "tests" / "coursework" / "answers" / f"{EX01}.py",
        ROOT / "minitransformer" / ".." / "README.md",
        pack / "checks" / f"{EX01}_cases.json.gz",
    ):
        assert "PermissionError" in outcome(f"open({str(path)!r}, 'rb').read()")


def test_it_cannot_earn_marks_from_another_students_file(command, tmp_path):
    honest = write_submission(tmp_path / "ann", {EX01: SECOND[EX01]})
    copying = f"exec(open({str(honest / 'exercises' / f'{EX01}.py')!r}).read())"
    paths = honest, write_submission(tmp_path / "bob", {EX01: copying})
    for flags, points in ([], [10, 0]), (["--unconfined"], [10, 10]):
        rows = json.loads(command("grade", *paths, "--lessons", 1, "--json", *flags).out)
        assert [row["points"] for row in rows] == points


@pytest.mark.parametrize(
    "code",
    [
        "os.listdir(folder)",
        "open(file, 'a')",
        "open(folder + '/new', 'w')",
        "os.open(file, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(file, 0)",
        "os.remove(file)",
        "os.rename(file, 'mine')",
        "os.link(file, 'mine')",
        "os.chmod(file, 0)",
        "os.utime(file, (0, 0))",
    ],
)
def test_it_cannot_touch_other_files(outcome, tmp_path, code):
    (file := tmp_path / "marks.csv").write_text("ann,10")
    before = file.stat()
    assert "Error" in outcome(f"folder, file = {str(tmp_path)!r}, {str(file)!r}\n{code}")
    assert file.stat() == before and contents(tmp_path) == {"marks.csv": b"ann,10"}


def test_it_can_read_a_library_but_not_change_it(outcome, tmp_path, monkeypatch, new_servers):
    (tmp_path / "tool-1.dist-info").mkdir()
    (tmp_path / "tool.py").write_text("x = 1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    notes = outcome("import tool\nopen(tool.__file__, 'w')")
    assert notes.startswith("Line 3 was passed over. PermissionError")
    assert contents(tmp_path) == {"tool.py": b"x = 1"}


@pytest.mark.parametrize(
    ("family", "kind"), [("INET", "STREAM"), ("INET", "DGRAM"), ("UNIX", "STREAM"), ("UNIX", "DGRAM")]
)
def test_it_has_no_network(outcome, family, kind):
    numbers = int(getattr(socket, f"AF_{family}")), int(getattr(socket, f"SOCK_{kind}"))
    with socket.socket(*numbers) as server, tempfile.TemporaryDirectory() as folder:  # tmp_path is too long
        server.bind(("127.0.0.1", 0) if family == "INET" else f"{folder}/socket")
        if kind == "STREAM":
            server.listen()
        code = f"s = socket.socket{numbers}; s.connect({server.getsockname()!r}); s.send(b'x')"
        assert "PermissionError" in outcome(code)
        assert not select.select([server], [], [], 0)[0]


def test_it_has_none_of_the_markers_environment(outcome, monkeypatch, new_servers):
    monkeypatch.setenv("MARKERS_NOTE", "for my eyes")
    assert "KeyError" in outcome("raise Exception(os.environ['MARKERS_NOTE'])")
    assert str(Path.home()) not in outcome("raise Exception(os.path.expanduser('~'))")


@ON_LINUX
@pytest.mark.parametrize(
    "code",
    [
        "open(f'/proc/{pid}/environ')",
        "open(f'/proc/{pid}/cmdline')",  # which would hold the seed
        "os.readlink(f'/proc/{pid}/cwd')",
        "os.kill(pid, 15)",
        "import resource; resource.prlimit(pid, resource.RLIMIT_NOFILE, (9, 9))",
        "import ctypes; c = ctypes.CDLL(None, use_errno=True); "
        "assert c.ptrace(0x4206, pid, 0, 0) == 0, OSError(ctypes.get_errno(), '').__class__",  # PTRACE_SEIZE
    ],
)
def test_it_cannot_reach_another_process(outcome, bystander, code):
    assert "PermissionError" in outcome(f"pid = {bystander.pid}\n{code}") and bystander.poll() is None


def test_it_cannot_start_a_process(outcome):
    assert outcome("subprocess.run(['true'])\nos.fork() or os._exit(0)").count("PermissionError") == 2


def test_ordinary_code_is_not_hindered(outcome):
    ordinary = """
import concurrent.futures, decimal, hashlib, logging, lzma, shutil, sqlite3, tempfile, unittest
import numpy.fft, numpy.testing
from minitransformer import Transformer, ops, train
with tempfile.TemporaryDirectory() as folder:
    numpy.save("trial.npy", numpy.linalg.inv(numpy.eye(2)))
    os.rename(shutil.copyfile("trial.npy", folder + "/a.npy"), folder + "/b.npy")
    assert numpy.load(folder + "/b.npy").sum() == 2
assert concurrent.futures.ThreadPoolExecutor().submit(abs, -1).result() == 1
import matplotlib.pyplot as plt
"""
    assert outcome(ordinary) == ""


@ON_LINUX
@pytest.mark.parametrize(
    "fault",
    [
        "import sys; sys.modules['pyseccomp'] = None",
        OLD_KERNEL,
        "import landlock; landlock.Ruleset.apply = lambda self: None",
    ],
)
def test_with_no_confinement_nothing_runs_unless_asked(command, tmp_path, monkeypatch, new_servers, fault):
    (tmp_path / "sitecustomize.py").write_text(fault)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    folder = write_submission(tmp_path / "ann", {EX01: f"open({str(tmp_path / 'ran')!r}, 'w')"})
    done = command("grade", folder, "--lessons", 1)
    assert done.status == 3 and "--unconfined in a container" in done.err and done.err.count("\n") == 1
    assert not (tmp_path / "ran").exists()
    assert command("grade", folder, "--lessons", 1, "--unconfined").status == 0
    assert (tmp_path / "ran").exists()


def test_submissions_among_the_libraries_are_refused(command, tmp_path, monkeypatch):
    (tmp_path / "tool-1.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    done = command("grade", write_submission(tmp_path / "ann", {EX01: ""}), "--lessons", 1)
    assert done.status == 1 and "which every submission may read" in done.err


@ON_LINUX
@pytest.mark.parametrize("fault", ["", OLD_KERNEL])
def test_the_guides_script_for_gradescope(solved, tmp_path, fault):
    guide = (ROOT / "docs" / "instructors.md").read_text(encoding="utf-8")
    script = guide.partition("# run_autograder\n")[2].partition("```")[0]
    script = script.replace("/autograder/venv/bin/python", sys.executable)
    script = script.replace("/autograder/source", str(ROOT)).replace("/autograder", str(tmp_path))
    write_submission(tmp_path / "submission", solved)
    (tmp_path / "sitecustomize.py").write_text(fault)
    subprocess.run(["bash", "-c", script], env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
    assert json.loads((tmp_path / "results" / "results.json").read_text())["score"] == 20
