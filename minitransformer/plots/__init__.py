"""Pictures of a run's curves and of a model's attention. matplotlib is imported only to draw one."""

from minitransformer.plots.attention import Attention
from minitransformer.plots.curves import plot_runs
from minitransformer.plots.files import save_figure
from minitransformer.plots.recording import attention_of

__all__ = ["Attention", "attention_of", "plot_runs", "save_figure"]
