"""The Transformer: its settings, weights, layers and files."""

from minitransformer.model.config import PRESETS, Config
from minitransformer.model.transformer import Transformer

__all__ = ["PRESETS", "Config", "Transformer"]
