"""Start a runner on a copy of the answers, talk to it, and end it."""

import contextlib
import os
import signal
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from marking import wire
from marking.runner import OUT_OF_TIME
from marking.spawning import spawn
from minitransformer import UserError

CPU_SECONDS = 5.0  # for all the cases of one part
PATIENCE = 12  # by the clock on the wall, an answer that sleeps or waits gets this many times as long
LEAST_PATIENCE_SECONDS = 20
REPLY_BYTES = 8 << 20
REPLY_TYPES = {
    "results": dict, "notes": list, "error": str, "borrowed": str, "printed": str, "blank": bool,
    "nudged": bool,
}  # fmt: skip


class Stopped(Exception):
    """The process is gone. The message tells the student why."""


class NotConfined(UserError):
    """The system would not confine the process, and so no answer was run in it."""


class Limits(NamedTuple):
    seconds: float = CPU_SECONDS
    confined: bool = True


class Process:
    def __init__(self, checks: Path, file_name: str, files: Mapping[str, bytes], limits: Limits) -> None:
        self.seconds, self.patience = limits.seconds, max(limits.seconds * PATIENCE, LEAST_PATIENCE_SECONDS)
        self._timer: threading.Timer | None = None
        self._waited_too_long = self._ended = False
        self._scratch = tempfile.TemporaryDirectory(prefix="marking-", ignore_cleanup_errors=True)
        folder = Path(self._scratch.name).resolve() / "exercises"
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)

        self._process = spawn()
        try:
            reply = self.ask("prepare", str(checks.resolve()), str(folder / file_name), limits.confined)
            if "error" in reply:
                self.close()
                raise NotConfined(f"submissions cannot be confined here ({reply['error']})")
            self.restart_clocks()
        except Stopped:  # no answer has run yet, so this is no student's fault
            self.close()
            raise UserError(f"{checks} could not be run: see the error above") from None

    def restart_clocks(self) -> None:
        self.stop_waiting()
        self._timer = threading.Timer(self.patience, self._give_up)
        self._timer.daemon = True
        self._timer.start()
        self.ask("allow", self.seconds)

    def stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()

    def ask(self, *request: Any) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(OSError):
            self._process.stdin.write(wire.encode(list(request)).encode() + b"\n")
            self._process.stdin.flush()
        if not (line := self._process.stdout.readline(REPLY_BYTES)):
            raise Stopped(self._cause_of_death())
        with contextlib.suppress(
            ValueError, TypeError, LookupError, AttributeError, RuntimeError, OverflowError
        ):
            reply = wire.decode(line)
            if (
                all(isinstance(item, REPLY_TYPES[key]) for key, item in reply.items())
                and all(isinstance(item, np.ndarray) for item in reply.get("results", {}).values())
                and all(isinstance(item, str) for item in reply.get("notes", ()))
            ):
                return reply
        self._kill()
        raise Stopped("It wrote into the grader's own pipe.")

    def close(self) -> None:
        self.stop_waiting()
        self._kill()
        self._process.wait()
        for pipe in filter(None, [self._process.stdin, self._process.stdout]):
            with contextlib.suppress(OSError):
                pipe.close()
        with contextlib.suppress(RecursionError):  # an answer can nest folders too deeply for Python
            self._scratch.cleanup()

    def _cause_of_death(self) -> str:
        status, self._ended = self._process.wait(), True
        if self._waited_too_long:
            return f"It was stopped after {self.patience:g} seconds. Is it asleep, or waiting for something?"
        if status in (OUT_OF_TIME, -getattr(signal, "SIGPROF", 0) or None):
            return f"It timed out after {self.seconds:g} seconds of processor time. Is there an endless loop?"
        return f"It ended Python itself, by a crash or an exit (status {status})."

    def _give_up(self) -> None:
        self._waited_too_long = True
        self._kill()

    def _kill(self) -> None:
        with contextlib.suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)  # with anything that the answer started
            elif not self._ended:
                os.kill(self._process.pid, signal.SIGTERM)  # on Windows, this cannot be caught
