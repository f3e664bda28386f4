"""Training: the loop, optimisers, the schedule and checkpoints. It knows no task."""

from typing import TYPE_CHECKING

from minitransformer.system.front_door import on_first_use
from minitransformer.training.adam import Adam, AdamW
from minitransformer.training.muon import Muon
from minitransformer.training.optimiser import Optimiser
from minitransformer.training.schedule import learning_rate

if TYPE_CHECKING:
    from minitransformer.runs.run import train
    from minitransformer.training.checkpoints import average

__all__ = ["Adam", "AdamW", "Muon", "Optimiser", "average", "learning_rate", "train"]
__getattr__ = on_first_use(__name__, {"training.checkpoints": ["average"], "runs.run": ["train"]})
