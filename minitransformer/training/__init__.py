"""Training: Adam, the schedule, the loop and its checkpoints."""

from minitransformer.training.adam import Adam
from minitransformer.training.checkpoints import average
from minitransformer.training.run import train
from minitransformer.training.schedule import learning_rate

__all__ = ["Adam", "average", "learning_rate", "train"]
