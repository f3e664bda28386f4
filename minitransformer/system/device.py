"""Where arrays live, and the precision that they are computed in."""

import sys
from typing import Any, NamedTuple

import numpy as np


class Device(NamedTuple):
    kind: str  # cpu or cuda
    precision: str
    dtype: Any  # of activations, and of the weights' working copy
    name: str

    @property
    def xp(self) -> Any:
        """Not a field, since a module would keep a model from going to another process."""
        return np if self.kind == "cpu" else sys.modules["cupy"]


CPU = Device("cpu", "fp32", np.dtype("float32"), "the CPU")
