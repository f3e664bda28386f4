"""The paper's data (section 5.1). It is read twice, straight from its archives, with no temporary copy.

The first pass is quick: it finds whatever is wrong with the files, and draws a sample for the vocabulary.
The second cleans, tokenises and writes.
"""

import importlib.util
import itertools
import logging
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from autograd import Array
from minitransformer.data import cleaning, wmt14_files
from minitransformer.data.corpus import token_type
from minitransformer.data.disk import require_room
from minitransformer.data.download import cache_folder, fetch_all
from minitransformer.data.held_out import Pair
from minitransformer.data.pairs import announced
from minitransformer.data.prepare import Preparation, even_sample, progress, shortened
from minitransformer.data.text import clean
from minitransformer.data.vocabulary import Vocabulary
from minitransformer.data.wmt14_files import Folder
from minitransformer.data.word_cache import WordCache
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

VOCAB_SIZES = {"de": 37_000, "fr": 32_000}
BYTES_A_PAIR = 200  # two offsets, and room for 46 tokens a side
MOST_LETTERS = 400  # beyond ASCII, with a token of their own. Rarer ones are spelled in bytes
MOST_NOT_TEXT = 0.01  # with a larger share of such lines, a file is in another encoding


def disk_needed(language: str, out: Path, download: bool) -> dict[Path, int]:
    """The bytes that are still to be written into each folder: an estimate from above."""
    needs = {out: BYTES_A_PAIR * sum(part.pairs for part in wmt14_files.training_parts(language))}
    if download:
        cache = cache_folder("wmt14")
        needs[cache] = sum(archive.bytes_to_come(cache) for archive in wmt14_files.downloads(language))
    return needs


class Wmt14(Preparation):
    """Pairs have English first until they are tokenised, so both directions get the same vocabulary."""

    block_pairs = 5000
    length_rules = cleaning.TOO_LONG, cleaning.UNEVEN

    def __init__(self, source: str, target: str, given: Path | None) -> None:
        """The files are in the folder `given`, or else they are downloaded."""
        self.language, self.source, self.given = target if source == "en" else source, source, given
        if self.language not in VOCAB_SIZES or "en" not in (source, target):
            raise UserError(
                f"wmt14 has en-de, de-en, en-fr and fr-en, not {source}-{target}: try --pair en-de"
            )
        if importlib.util.find_spec("sacremoses") is None:
            log.warning("the paper's BLEU will need sacremoses: pip install 'sacremoses>=0.1.1'")
        every_rule = Counter(dict.fromkeys(cleaning.RULES, 0))
        super().__init__("wmt14", (source, target), {}, dropped={"train": every_rule})
        self.about["pair"], self.vocab_size = f"{source}-{target}", VOCAB_SIZES[self.language]

    def read(self) -> None:
        needs = disk_needed(self.language, self.out, download=self.given is None)
        if self.given is None:
            require_room(needs)
            fetch_all(wmt14_files.downloads(self.language), cache_folder("wmt14"))
        files = Folder(self.given or cache_folder("wmt14"), self.language, trusted=self.given is None)
        for split in ("valid", "test"):
            self.held_out.pairs[split] = list(self._directed(files.held_out(split)))
        self.parts = files.training()
        stored = sum(path.stat().st_size for source in self.parts.values() for path in source.paths)
        require_room({self.out: min(needs[self.out], 2 * stored)})  # a sample needs less

        draw, dropped = random.Random(0).random, Counter[str]()
        rough = even_sample(self._checked(), lambda seen: int(draw() * seen))
        self._sample = list(map(shortened, self._cleaned(rough, dropped)))
        self.require_some(len(self._sample), dropped)

    def sample(self) -> list[Pair]:
        """The web brings thousands of stray characters, and each would take a place in the vocabulary."""
        log.info(f"learning a vocabulary from {len(self._sample):,} pairs")
        beyond_ascii = re.compile(r"[^\0-\x7f]")
        letters = Counter(letter for pair in self._sample for letter in beyond_ascii.findall("".join(pair)))
        rare = {letter for letter, _ in letters.most_common()[MOST_LETTERS:]}
        return [pair for pair in self._sample if not rare or rare.isdisjoint("".join(pair))] or self._sample

    def use(self, vocabulary: Vocabulary) -> None:
        """A small vocabulary makes longer sentences, so only now is it known how much room they need."""
        super().use(vocabulary)
        few = self._sample[:: len(self._sample) // 1000 + 1]
        del self._sample
        sentences = [side for pair in few for side in pair]
        tokens = super().encode(sentences)
        bytes_a_pair = len(tokens) * token_type(vocabulary).itemsize // len(few) + 16  # with two offsets
        require_room({self.out: self.total * bytes_a_pair})
        # The cache tokenises each word alone, which would lose the spaces in a vocabulary such as GPT-2's.
        cached = WordCache(vocabulary).encode
        self._encode = cached if np.array_equal(cached(sentences), tokens) else super().encode

    def training_pairs(self) -> Iterator[Pair]:
        log.info(f"cleaning and tokenising {self.total:,} pairs")
        rough = itertools.chain.from_iterable(source.pairs() for source in self.parts.values())
        cleaned = self._cleaned(progress(rough, "tokenising", "pairs", self.total), self.dropped["train"])
        return announced(self._directed(cleaned), "train")

    def encode(self, sentences: list[str]) -> Array:
        return self._encode(sentences)

    def _checked(self) -> Iterator[Pair]:
        """Every pair as it is. Each part's size and encoding are checked as it ends."""
        for part, source in self.parts.items():
            log.info(f"reading {source}")
            count, not_text = 0, list[int]()
            for count, pair in enumerate(progress(source.pairs(), part.name, "pairs", part.pairs), 1):
                if "\0" in pair[0] or "\0" in pair[1]:
                    not_text.append(count)
                yield pair
            if len(not_text) > max(1, MOST_NOT_TEXT * count):
                raise UserError(
                    f"{source}: line {not_text[0]} and {len(not_text) - 1} more are not UTF-8 text: "
                    "save the files as UTF-8, or fetch them again"
                )
            part.check_count(count)
            self.total += count

    def _cleaned(self, pairs: Iterable[Pair], dropped: Counter[str]) -> Iterator[Pair]:
        for english, other in pairs:
            english, other = clean(english), clean(other)
            if fault := cleaning.fault_in_text(english, other, self.language):
                dropped[fault] += 1
            else:
                yield english, other

    def _directed(self, pairs: Iterable[Pair]) -> Iterable[Pair]:
        return pairs if self.source == "en" else ((other, english) for english, other in pairs)
