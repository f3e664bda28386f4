"""First contact with a card: every check and every timing, in under 8 minutes, with no data, network or MPI.

Each stage has a process and a time limit of its own, and writes to the folder as it goes. So a failure costs
only its stage, and the folder is a whole bug report.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from minitransformer import UserError
from minitransformer.model.devices import precisions

ROOT = Path(__file__).resolve().parent.parent
SIDES = "ours", "eager", "compiled"


class Stage(NamedTuple):
    name: str
    seconds: float  # it also gets what the stages before it have left over
    arguments: list[str]  # Python's


def stages(folder: Path, for_steps: list[str]) -> list[Stage]:
    """Those that tell the most in the least time come first."""

    def step(side: str, seconds: float) -> Stage:
        return Stage(
            side, seconds, ["-m", "benchmarks.gpu_step", side, f"--out={folder / side}.json", *for_steps]
        )

    pytest = ["-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider"]

    def tests(*names: str) -> list[str]:
        files = [f"tests/cuda/test_{name}.py" for name in names]
        return [*pytest, *files, "-k", "not selftest_passes and not each_stage"]

    return [
        Stage("selftest", 100, ["-m", "minitransformer", "selftest", "--device", "cuda"]),
        step("ours", 45),
        step("eager", 35),
        Stage("nccl", 40, [*pytest, "tests/cuda/test_nccl.py", "-k", "two_ranks_on_one_card"]),
        Stage("tests", 100, tests("kernels", "products", "training", "engine", "experiments")),
        Stage("families", 50, tests("pretrained", "tasks", "saving")),
        step("compiled", 95),
    ]


def run(stage: Stage, log: Path, seconds: float) -> str:
    with log.open("w") as file:
        print("python", shlex.join(stage.arguments), file=file, flush=True)
        process = subprocess.Popen(
            [sys.executable, "-u", "-X", "faulthandler", *stage.arguments],
            cwd=ROOT,
            env={"NCCL_DEBUG": "WARN"} | os.environ,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        return f"FAILED with status {status}" if (status := process.wait(seconds)) else "ok"
    except subprocess.TimeoutExpired:
        return "OUT OF TIME"
    finally:  # with all that it started, which could hold on to the card
        with suppress(ProcessLookupError):
            process.kill() if sys.platform == "win32" else os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def compare(folder: Path) -> list[str]:
    paths = {side: folder / f"{side}.json" for side in SIDES}
    found = {side: json.loads(path.read_text()) for side, path in paths.items() if path.exists()}
    ours, lines = found.get("ours", {}), []
    for side, lengths in found.items():
        for length, result in lengths.items():
            line = f"{side}, sentences of {length}: {result['ms']:.1f} ms a step, {result['GB']:.1f} GB"
            if side != "ours" and length in ours:
                line += f"; ours is {result['ms'] / ours[length]['ms']:.2f} times as fast"
            lines.append(line)
    return lines


def report(folder: Path, planned: list[Stage]) -> bool:
    """Whether all went well."""

    def say(line: str) -> None:
        print(line, flush=True)
        with (folder / "summary.txt").open("a") as file:
            print(line, file=file)

    deadline, verdicts = time.monotonic(), []
    for stage in planned:
        began, deadline = time.monotonic(), deadline + stage.seconds
        verdicts.append(run(stage, folder / f"{stage.name}.log", deadline - began))
        say(f"{stage.name}: {verdicts[-1]}, after {time.monotonic() - began:.0f} s. See {stage.name}.log")
    for line in compare(folder):
        say(line)
    return set(verdicts) == {"ok"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to benchmarks.gpu_step.")
    parser.add_argument("--report", type=Path, metavar="DIR", help="without it, only the timings run")
    parser.add_argument(
        "--only", nargs="+", choices=[stage.name for stage in stages(Path(), [])], help="stages"
    )
    parser.add_argument("--patience", type=float, default=1, metavar="N", help="N times the time limits")
    args, for_steps = parser.parse_known_args()

    folder = (args.report or Path(tempfile.mkdtemp(prefix="gpu-report-"))).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        sys.exit(f"error: {folder} is in use: give --report a new folder")
    try:
        precisions("cuda")  # or the tests would pass on their stand-in
    except UserError as error:
        sys.exit(f"error: {error}")
    folder.mkdir(parents=True, exist_ok=True)
    print(f"The report goes to {folder}")
    names = args.only or (None if args.report else SIDES)
    planned = [stage for stage in stages(folder, for_steps) if not names or stage.name in names]
    sys.exit(not report(folder, [stage._replace(seconds=args.patience * stage.seconds) for stage in planned]))


if __name__ == "__main__":
    main()
