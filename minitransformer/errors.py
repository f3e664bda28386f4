"""What a user's mistake raises."""

import os


class UserError(ValueError):
    """Bad input. The message names the cause and the cure, and the command line prints nothing else."""


class DamagedFile(UserError):
    """One of our own files is not as we wrote it."""

    def __init__(self, path: os.PathLike[str], reason: str) -> None:
        self.problem = f"{path} is damaged ({reason})"
        super().__init__(f"{self.problem}: copy it again from its source, or make it anew")
