"""Files that two programs use at once, such as those of a run that is read while it trains.

Windows refuses to replace, rename or delete a file that is open, and to open one that is being replaced.
So we keep such a file open only while we read it, and whoever is refused tries again.
"""

import logging
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

TRIES_A_SECOND = 50
PATIENCE = 60 if sys.platform == "win32" else 0  # seconds. On other systems, a refusal is final


def patiently(action: Callable[..., T], *arguments: Any) -> T:
    for tries in range(PATIENCE * TRIES_A_SECOND):
        try:
            return action(*arguments)
        except PermissionError as error:
            if tries == TRIES_A_SECOND:
                name = error.filename2 or error.filename
                log.info(f"waiting for {name}: close any program that has it open")
            time.sleep(1 / TRIES_A_SECOND)
    return action(*arguments)
