"""Training: the loop, optimisers, the schedule and checkpoints."""

from minitransformer.training.adam import Adam
from minitransformer.training.checkpoints import average
from minitransformer.training.optimiser import Optimiser
from minitransformer.training.run import train
from minitransformer.training.schedule import learning_rate

__all__ = ["Adam", "Optimiser", "average", "learning_rate", "train"]
