"""A prepared corpus of any size, with WMT14's vocabulary size and about its sentence lengths. It is noise."""

import random
import string
import tempfile
from pathlib import Path

import numpy as np

from minitransformer.data import Corpus, Vocabulary
from minitransformer.data.corpus import SIDES, write_index
from minitransformer.data.symbols import END, MAX_SENTENCE_TOKENS
from minitransformer.system import writing

BLOCK = 100_000  # pairs. One block of tokens is written again and again, cut at new places


def made_up_corpus(folder: Path, pairs: int, vocab_size: int = 37_000) -> Corpus:
    """Kept for the next time, if the folder already holds one of this size."""
    folder = folder / f"made-up-{pairs}-{vocab_size}"
    if not folder.exists():
        with writing.new_folder(folder) as partial:
            vocabulary = _vocabulary(vocab_size)
            vocabulary.save(partial)
            _write_tokens(partial, pairs, len(vocabulary))
            write_index(partial, {"name": "made-up"}, vocabulary, {"train": pairs}, {})
    return Corpus(folder)


def default_folder() -> Path:
    return Path(tempfile.gettempdir(), "minitransformer-benchmarks")


def _vocabulary(size: int) -> Vocabulary:
    rng = random.Random(0)
    return Vocabulary.learn(["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(size)], size)


def _write_tokens(folder: Path, pairs: int, vocab_size: int) -> None:
    rng = np.random.default_rng(0)
    target = rng.lognormal(np.log(27), 0.55, pairs)  # a mean of 31 tokens, with a long tail
    noise = (END + (vocab_size - END) ** rng.random(40 * BLOCK)).astype("<u2")  # a few tokens are very common
    for side, lengths in zip(SIDES, (target * rng.lognormal(0, 0.15, pairs), target), strict=True):
        offsets = np.concatenate([[0], np.cumsum(lengths.clip(2, MAX_SENTENCE_TOKENS).astype("<i8"))])
        offsets.tofile(folder / f"train.{side}.offsets")
        with (folder / f"train.{side}.tokens").open("wb") as file:
            for start in range(0, pairs, BLOCK):
                ends = offsets[start + 1 : start + BLOCK + 1] - offsets[start]
                tokens = np.resize(noise, ends[-1])
                tokens[ends - 1] = END
                tokens.tofile(file)
