"""The process in which one file of answers runs. It reads a request a line, and writes a reply a line."""

import contextlib
import io
import os
import random
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import numpy.random  # NumPy would put this off until after the fork

from autograd import plain_ops
from marking import wire
from marking.borrowing import watching
from marking.confining import confine
from marking.differencing import Nudges
from marking.loading import load_answers
from marking.parts import Inputs, Part, Wrong, load_checks

MEMORY_BYTES = 2 << 30
FILE_BYTES = 16 << 20
OUT_OF_TIME = 152  # the exit status, where no signal can end the process for us
KEPT_CHARACTERS = 600
# Marks must not depend on what else the grader's machine has installed.
OTHER_LIBRARIES = ("cupy", "jax", "scipy", "sklearn", "tensorflow", "torch")
SETTINGS = {
    "MALLOC_ARENA_MAX": "1",  # or each thread takes 64 MB of the limit
    "MKL_NUM_THREADS": "1",
    "MPLBACKEND": "agg",  # `plt.show()` must not wait for a person
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONBREAKPOINT": "0",
    "PYTHONHASHSEED": "0",
    "PYTHONWARNINGS": "ignore",
    "VECLIB_MAXIMUM_THREADS": "1",
}


class Printed(io.TextIOWrapper):
    """Takes any amount of output, and keeps the start of it."""

    def __init__(self) -> None:
        super().__init__(open(os.devnull, "wb"), "utf-8")  # noqa: SIM115 (it lasts as long as the process)
        self.text = ""

    def write(self, text: str) -> int:
        if len(self.text) < KEPT_CHARACTERS:
            self.text += text[: KEPT_CHARACTERS - len(self.text)]
        return len(text)


class Clock:
    """Ends this process when it has used its processor time. Waiting for a busy machine uses none."""

    def __init__(self) -> None:
        self.deadline = float("inf")
        if not hasattr(signal, "setitimer"):
            threading.Thread(target=self._watch, daemon=True).start()

    def allow(self, seconds: float) -> None:
        self.deadline = time.process_time() + seconds
        if hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_PROF, seconds)  # with no handler, so no `except` can catch it

    def _watch(self) -> None:
        while time.process_time() < self.deadline:
            time.sleep(0.05)
        os._exit(OUT_OF_TIME)


class Runner:
    """A method that returns a dict answers the request of its name."""

    def open(self, checks: Path, file: Path) -> None:
        self.parts: dict[str, Part] = {part.name: part for part in load_checks(checks).PARTS}
        self.file, self.printed = file, Printed()
        self.module: Any = None

    def prepare(self, checks: str, file: str, confined: bool) -> dict[str, Any]:
        self.open(Path(checks), Path(file))
        os.chdir(self.file.parent)
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):  # `input` then finds nothing, and no `print` can pass for a reply
            os.dup2(nowhere, stream)
        sys.stdout = sys.stderr = self.printed
        sys.modules.update(dict.fromkeys(OTHER_LIBRARIES))  # type: ignore[arg-type]
        _limit_resources()
        scratch = self.file.parents[1]
        if sys.platform != "win32":  # where libraries need what is there
            os.environ.clear()
        os.environ.update(SETTINGS | dict.fromkeys(["HOME", "TMPDIR", "USERPROFILE"], str(scratch)))
        if confined:
            try:
                confine(scratch, forbidden=Path(checks))
            except Exception as error:
                return {"error": str(error).replace("\n", ". ")}
        self.clock = Clock()  # only now: Landlock would leave an earlier thread free
        return {}

    def allow(self, seconds: float) -> dict[str, Any]:
        self.clock.allow(seconds)
        self.seed()
        return {}

    def seed(self) -> None:
        random.seed(0)
        np.random.seed(0)

    def load(self, only_definitions: bool) -> dict[str, Any]:
        try:
            self.module, errors = load_answers(self.file, self.file.read_bytes(), only_definitions)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return {"error": self.explain(error)}
        return {
            "notes": [f"Line {line} was passed over. {self.explain(error)}" for line, error in errors[:3]]
        }

    def run(self, name: str, inputs: Inputs, watched: str = "") -> dict[str, Any]:
        part, before = self.parts[name], _arrays(inputs)
        if not callable(function := getattr(self.module, part.function, None)):
            return {"error": f"The file has no function named {part.function}."}
        copies = [array.copy() for _, array in before]
        self.printed.text = ""
        reply: dict[str, Any]
        nudges = Nudges(inputs[watched]) if watched else None
        # Each new process would take a second to check the fast versions, which save nothing at these sizes.
        with plain_ops(), watching(part.allowed, nudges.on_call if nudges else None) as borrowed:
            try:
                reply = {"results": part.results(function, inputs)}
            except NotImplementedError:
                reply = {"blank": True}
            except BaseException as error:
                reply = {"error": self.explain(error)}
        for (label, array), copy in zip(before, copies, strict=True):
            if "results" in reply and not np.array_equal(array, copy, equal_nan=True):
                reply = {"error": f"It changed {label}, which it was given. Write `a = a - b`, not `a -= b`."}
        reply["nudged"] = bool(nudges and nudges.several)
        return reply | {"borrowed": "".join(borrowed), "printed": self.printed.text}

    def explain(self, error: BaseException) -> str:
        if isinstance(error, Wrong):
            return f"{error}."
        if isinstance(error, SyntaxError):
            where = f"{Path(error.filename or '').name}, line {error.lineno}"
            return f"{type(error).__name__} in {where}: {error.msg}\n    {(error.text or '').strip()}"[:500]
        text = "".join(traceback.format_exception_only(error)).strip()[:500]
        if isinstance(error, SystemExit):
            text = "It called sys.exit(). Return a value instead."
        elif isinstance(error, EOFError):
            text = "It called input(), but nobody is there to type."
        elif isinstance(error, MemoryError):
            text = f"It ran out of memory: the limit is {MEMORY_BYTES >> 30} GB."
        elif isinstance(error, ModuleNotFoundError):
            text = f"It imports {error.name}, which is not there. Use NumPy and the standard library."
        elif isinstance(error, PermissionError):
            text += ". An answer can reach only its own files: no others, no network and no other program."
        frames = traceback.extract_tb(error.__traceback__)
        for frame in [frame for frame in frames if Path(frame.filename).parent == self.file.parent][-1:]:
            text += f"\n    {Path(frame.filename).name}, line {frame.lineno}: {(frame.line or '')[:200]}"
        return text.replace(str(self.file.parent), "exercises")


def _arrays(thing: Any, label: str = "") -> list[tuple[str, Any]]:
    if isinstance(thing, dict):
        return [found for key, item in thing.items() for found in _arrays(item, label or key)]
    if isinstance(thing, list | tuple):
        return [found for item in thing for found in _arrays(item, label)]
    return [(label, thing)] if isinstance(thing, np.ndarray) else []


def _limit_resources() -> None:
    with contextlib.suppress(ImportError):  # Windows has no such limits
        import resource

        for name, most in {"AS": MEMORY_BYTES, "FSIZE": FILE_BYTES, "CORE": 0}.items():
            with contextlib.suppress(ValueError, OSError):  # macOS refuses the first
                resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))


def main() -> NoReturn:
    runner = Runner()
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as replies:
        for line in requests:
            method, *arguments = wire.decode(line)
            replies.write(wire.encode(getattr(runner, method)(*arguments)).encode() + b"\n")
            replies.flush()
    os._exit(0)  # without waiting for any thread that an answer started
