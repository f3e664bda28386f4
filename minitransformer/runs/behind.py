"""Saving in a background thread, so that GPUs do not wait for a disk."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


class Writer:
    """One job at a time, in order, and none after one has failed. So a kill leaves what it would have left
    without a thread, only at an earlier step.
    """

    def __init__(self, behind: bool) -> None:
        self._thread = ThreadPoolExecutor(1) if behind else None
        self._jobs: deque[Future[None]] = deque()

    def start(self, *steps: Callable[[], object]) -> None:
        before = self._jobs[-1] if self._jobs else None

        def job() -> None:
            if before:
                before.result()
            for step in steps:
                step()

        if self._thread:
            self._jobs.append(self._thread.submit(job))
        else:
            job()

    def wait(self, leaving: int = 0) -> None:
        """Until at most this many jobs are left. The error of any that has ended is raised here."""
        while self._jobs and (len(self._jobs) > leaving or self._jobs[0].done()):
            self._jobs.popleft().result()
