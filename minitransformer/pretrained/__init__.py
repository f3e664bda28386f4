"""Other people's models on our ops, one file each, and one way to open a model of any kind."""

from minitransformer.pretrained.gpt2 import GPT2
from minitransformer.pretrained.opening import class_of, open_model, open_vocabulary, set_languages
from minitransformer.pretrained.t5 import T5

__all__ = ["GPT2", "T5", "class_of", "open_model", "open_vocabulary", "set_languages"]
