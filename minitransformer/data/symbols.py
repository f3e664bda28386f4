"""The token ids that our own vocabularies reserve. A published one has others: see `vocabulary.symbols`."""

from minitransformer.model.symbols import Symbols

PAD, UNKNOWN, START, END = Symbols()[:4]

MAX_SENTENCE_TOKENS = 256  # without the end symbol
MAX_PASSAGE_TOKENS = 511  # for a language model
