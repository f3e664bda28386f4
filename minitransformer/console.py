"""Messages for a person, on standard error."""

import os
import sys
from typing import TextIO


def tell(text: str) -> None:
    """Print above any progress bar. A reader who has gone away is no reason to stop the work."""
    from tqdm import tqdm

    try:
        tqdm.write(text, file=sys.stderr)
    except BrokenPipeError:
        silence(sys.stderr)


def silence(stream: TextIO) -> None:
    """Discard what is written from now on, and what Python would try to flush as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
