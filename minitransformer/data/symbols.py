"""The token ids that our own vocabularies reserve. A published one has others: see `vocabulary.symbols`."""

from minitransformer.model.symbols import Symbols

PAD, UNKNOWN, START, END = Symbols()[:4]

MAX_SENTENCE_TOKENS = 256  # without the end symbol
