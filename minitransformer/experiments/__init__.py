"""The paper's experiments: the layers of Table 1, and the ablations of Table 3."""

from minitransformer.experiments.ablation import ablate
from minitransformer.experiments.ablation_report import format_ablation
from minitransformer.experiments.layer_report import compare_layers

__all__ = ["ablate", "compare_layers", "format_ablation"]
