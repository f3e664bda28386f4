"""Answers a page's requests, in JSON. It works in a copy of the project, which is the current folder."""

import base64
import contextlib
import importlib
import io
import json
import linecache
import sys
import tempfile
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

RELOADED = ("autograd", "exercises", "lab.", "marking", "minitransformer")  # the starts of modules' names
MOST_PRINTED = 4000  # characters
LEAST_SECONDS = 0.15  # of training, between two looks at the model


class Worker:
    """Each method answers the request of its name. Ours are imported inside them, to get the latest edit."""

    run: Any = None
    seconds = 0.0  # to train for before the next look

    def load(self, files: dict[str, str]) -> None:
        """Put the editor's text in the library's own files, and forget all that was imported from them."""
        for name, text in files.items():
            Path(name).write_text(text, encoding="utf-8")
        for name in [name for name in sys.modules if name.startswith(RELOADED)]:
            del sys.modules[name]
        linecache.clearcache()
        importlib.invalidate_caches()

    def check_gradients(self, task: str) -> Any:
        from lab.gradients import check_gradients
        from lab.run import Run

        with contextlib.redirect_stdout(Printed()):  # its many small calls would bury what training prints
            return check_gradients(Run(task, 0))

    def use_answers(self) -> list[str]:
        """Put the student's ops that pass their checks in place of the library's, and name them."""
        from marking import reward

        return [one.function for one in reward.register()]

    def start(self, task: str, seed: int) -> Any:
        from lab.run import Run

        self.run, self.seconds = Run(task, seed), 0
        return {"steps": self.run.config.steps, "parameters": self.run.model.parameter_count}

    def train(self) -> Any:
        """For a moment. The page asks again, unless it has been told to stop."""
        until, losses = time.monotonic() + self.seconds, [self.run.train_step()]
        while self.run.step < self.run.config.steps and time.monotonic() < until:
            losses.append(self.run.train_step())
        start = time.monotonic()
        found = self.run.examine()
        self.seconds = min(1, max(LEAST_SECONDS, 5 * (time.monotonic() - start)))
        return found | {"losses": losses}

    def try_input(self, text: str) -> Any:
        from minitransformer import UserError

        if self.run is None:
            raise UserError("there is no model: press Train first")
        return self.run.try_input(text)

    def check_exercise(self, name: str) -> Any:
        from marking import pack

        return asdict(pack.check(name)[0])

    def read_files(self, files: dict[str, str]) -> Any:
        """The answers in files that are given in base64, as the grader would find them."""
        from marking import pack
        from marking.parts import source_text
        from marking.submissions import read_submission

        names = pack.exercise_names()
        wanted = {f"{name}.py": pack.recorded_exam(name, pack.PACK / "checks").functions for name in names}
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(base64.b64decode(content))
            found = read_submission(Path(folder), wanted)
        problems = [text for text in found.problems.values() if not text.endswith("is missing.")]
        texts = {name[:-3]: source_text(content, name) for name, content in found.files.items()}
        return {"texts": texts, "notes": [*dict.fromkeys(problems), *found.all_notes]}


def explain(error: BaseException) -> dict[str, Any]:
    """The message, and the lines of our files that led to it, the innermost first."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    text = str(error) if type(error).__name__ == "UserError" else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
        text = f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, EOFError):
        text = "It called input(), but the lab has no keyboard for Python."
    ours = [(Path(file), line) for file, line in reversed(places) if Path(file).is_relative_to(Path.cwd())]
    return {"text": text, "places": [(path.relative_to(Path.cwd()).as_posix(), line) for path, line in ours]}


class Printed:
    """Keeps the start of any amount of output."""

    text = ""

    def write(self, text: str) -> int:
        self.text += text[: MOST_PRINTED - len(self.text)]
        return len(text)

    def flush(self) -> None:
        pass


worker = Worker()


def answer(request: str) -> str:
    method, *arguments = json.loads(request)
    sys.stdin = io.StringIO()
    with contextlib.redirect_stdout(printed := Printed()), contextlib.redirect_stderr(printed):
        try:
            reply = {"value": getattr(worker, method)(*arguments)}
        except BaseException as error:  # even sys.exit(), which would end Pyodide
            reply = {"error": explain(error)}
    return json.dumps(reply | {"printed": printed.text})
