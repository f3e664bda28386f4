"""A browser has no processes, so there an answer runs in the checker's own Python. The page can end both."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marking import wire
from marking.runner import Runner


class InPlace:
    """Stands in for a Process, without its limits."""

    def __init__(self, checks: Path, file_name: str, files: Mapping[str, bytes], limits: object) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        for name, content in files.items():
            Path(self._scratch.name, name).write_bytes(content)
        self._runner = Runner()
        self._runner.open(Path(checks), Path(self._scratch.name, file_name))

    def ask(self, method: str, *arguments: Any) -> dict[str, Any]:
        copies = wire.decode(wire.encode(arguments))  # as through a pipe, so an answer cannot change a case
        self._runner.printed.text = ""
        with contextlib.redirect_stdout(self._runner.printed):
            reply = getattr(self._runner, method)(*copies)
        print(self._runner.printed.text, end="")  # in a page, a student has no other way to run code
        return wire.decode(wire.encode(reply))

    def restart_clocks(self) -> None:
        self._runner.seed()

    def stop_waiting(self) -> None:
        pass

    def close(self) -> None:
        self._scratch.cleanup()
