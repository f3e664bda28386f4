"""`python -m benchmarks.gpu --report`, and the timing that lesson 14 starts with."""

import json
import time

import pytest
from paper_run import pace

from benchmarks import gpu
from minitransformer import Config
from tests.cuda.backend import run_python
from tests.helpers import ROOT, SMALL, set_flags
from tests.lessons.running import run_lesson

# The real CuPy over the mock, and PyTorch on the CPU.
ON_THE_MOCK = """
import os, sys, numpy, torch
from tests.cuda import mock_runtime as mock
mock.replace(mock.runtime, **mock.giving(0.01, "eventElapsedTime"))
mock.mock_the_card()
numpy.seterr(all="ignore")
torch.nn.Module.cuda = lambda self: self
torch.cuda.synchronize, torch.compile = int, lambda function, **_: function
from benchmarks.gpu_step import main
main()
sys.stdout.flush()
os._exit(0)
"""


def test_a_stage_that_fails_or_hangs_costs_only_itself(tmp_path):
    child = f"import time, pathlib; time.sleep(3); pathlib.Path({str(tmp_path / 'orphan')!r}).touch()"
    hangs = f"import subprocess, sys; print('so far'); subprocess.run([sys.executable, '-c', {child!r}])"
    planned = [
        gpu.Stage("hangs", 1.5, ["-c", hangs]),
        gpu.Stage("crashes", 60, ["-c", "import os; os.abort()"]),
        gpu.Stage("works", 0, ["-c", "print('in the time that was left over')"]),
    ]
    for side, ms in {"ours": 30, "eager": 45}.items():
        (tmp_path / f"{side}.json").write_text(json.dumps({"32": {"ms": ms, "GB": 1}}))
    assert not gpu.report(tmp_path, planned)
    lines = (tmp_path / "summary.txt").read_text().splitlines()
    assert [line.split()[1] for line in lines[:3]] == ["OUT", "FAILED", "ok,"]
    assert lines[-1].endswith("ours is 1.50 times as fast")
    assert (tmp_path / "hangs.log").read_text().endswith("\nso far\n")
    time.sleep(3.5)
    assert not (tmp_path / "orphan").exists()


def test_the_stages_fit_in_8_minutes_and_the_ranks_run(tmp_path):
    assert sum(stage.seconds for stage in gpu.stages(tmp_path, [])) < 470
    done = run_python("-m", "benchmarks.gpu", "--report", tmp_path, "--only", "nccl", "--patience", 10)
    assert done.returncode == 0 and "1 passed" in (tmp_path / "nccl.log").read_text(), done.stdout
    assert "is in use" in run_python("-m", "benchmarks.gpu", "--report", tmp_path).stderr


def test_the_report_runs_every_file_of_tests_that_computes_on_a_card(tmp_path):
    named = {word for stage in gpu.stages(tmp_path, []) for word in stage.arguments}
    left_out = {
        path.stem for path in ROOT.glob("tests/cuda/test_*.py") if f"tests/cuda/{path.name}" not in named
    }
    assert left_out == {
        f"test_{name}" for name in ("edits", "failures", "real_wheel", "report", "sanitizers")
    }


def test_a_stage_finds_packages_that_are_on_pythonpath(tmp_path, monkeypatch):
    (tmp_path / "carried_along.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert run_python("-c", "import carried_along").returncode == 0
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "lesson.py").write_text("import carried_along; print('found')")
    assert run_lesson(tmp_path / "work" / "lesson.py", tmp_path / "work").strip() == "found"


def test_with_no_card_there_is_no_report(tmp_path):
    done = run_python(
        "-m", "benchmarks.gpu", "--report", tmp_path / "x", stand_in=False, CUDA_VISIBLE_DEVICES=""
    )
    assert done.returncode == 1 and "no NVIDIA" in done.stderr and not (tmp_path / "x").exists()


@pytest.mark.parametrize(("side", "detail"), [("ours", "each_to_heads:"), ("compiled", "aten::")])
def test_each_side_gives_its_figures_and_its_time_by_op(tmp_path, side, detail):
    pytest.importorskip("torch", reason="needs the extra test-extras")
    flags = *set_flags(SMALL | {"vocab_size": 50}), "--lengths", 9, 5, "--rounds", 1, "--steps", 1
    done = run_python("-c", ON_THE_MOCK, side, "--out", tmp_path / "out", *flags, stand_in=False)
    assert done.returncode == 0 and detail in done.stdout, done.stderr
    assert json.loads((tmp_path / "out").read_text()).keys() == {"9", "5"}


def test_one_card_is_timed():
    seconds = pace.timed_seconds(Config(50, **SMALL | {"batch_tokens": 60}), gpus=1, timeout=60)
    assert seconds.keys() == {1} and seconds[1] > 0
