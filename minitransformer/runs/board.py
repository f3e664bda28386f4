"""A copy of a run's log that TensorBoard can follow."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from minitransformer.system.errors import UserError
from minitransformer.system.sharing import patiently

BOARD_IN_RUN = "tensorboard"


def writer_class() -> Any:
    try:
        from tensorboard.summary import Writer
    except ImportError:
        raise UserError("--tensorboard needs TensorBoard: run `pip install tensorboard`") from None
    return Writer


class Board:
    """It is made afresh from the log so far, so it too holds each step once, however the run was stopped."""

    def __init__(self, run: Path, so_far: Iterable[Mapping[str, Any]]) -> None:
        for old in (run / BOARD_IN_RUN).glob("events.out.tfevents.*"):
            patiently(old.unlink)
        self.writer = writer_class()(str(run / BOARD_IN_RUN))
        self.write(so_far)

    def write(self, entries: Iterable[Mapping[str, Any]]) -> None:
        for entry in entries:
            for key, value in entry.items():
                if isinstance(value, float):
                    tag = key.replace("_", "/", 1) if key.startswith("valid_") else f"train/{key}"
                    self.writer.add_scalar(tag, value, entry["step"])
        self.writer.flush()
