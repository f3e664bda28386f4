"""The paper's data (section 5.1), prepared in memory that does not grow with it.

The training text is read twice, straight from its archives. The first pass is quick: it finds whatever is
wrong with the files, and draws a sample for the vocabulary. The second cleans, tokenises and writes.
"""

import importlib.util
import itertools
import logging
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tqdm import tqdm

from minitransformer.data import cleaning, wmt14_files
from minitransformer.data.bulk import write_training_pairs
from minitransformer.data.corpus import Corpus
from minitransformer.data.disk import require_room
from minitransformer.data.download import cache_folder
from minitransformer.data.held_out import HeldOut, Pair
from minitransformer.data.large_download import fetch_all
from minitransformer.data.pairs import announced
from minitransformer.data.prepare import SAMPLE_PAIRS, check_size, finish, learn_vocabulary, nothing_left
from minitransformer.data.text import clean
from minitransformer.data.vocabulary import LONGEST_SAMPLE, Vocabulary
from minitransformer.data.wmt14_files import Folder, Part, Source
from minitransformer.system import writing
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

VOCAB_SIZES = {"de": 37_000, "fr": 32_000}
BYTES_A_PAIR = 200  # two offsets, and room for 46 tokens a side
MOST_LETTERS = 400  # beyond ASCII, with a token of their own. Rarer ones are spelled in bytes
MOST_NOT_TEXT = 0.01  # with a larger share of such lines, a file is in another encoding


def disk_needed(pair: str) -> tuple[int, int]:
    """The bytes of the downloads, and an estimate from above of the prepared corpus's."""
    language = _other_language(pair)
    pairs = sum(part.pairs for part in wmt14_files.training_parts(language))
    return sum(download.most_bytes for download in wmt14_files.downloads(language)), pairs * BYTES_A_PAIR


def prepare_wmt14(
    out: Path, source: str, target: str, folder: Path | None, vocabulary: int | Vocabulary | None
) -> Corpus:
    pair = f"{source}-{target}"
    language = _other_language(pair)
    vocabulary = VOCAB_SIZES[language] if vocabulary is None else vocabulary
    check_size(vocabulary)
    if importlib.util.find_spec("sacremoses") is None:
        log.warning("the paper's BLEU will need sacremoses: pip install 'sacremoses>=0.1.1'")

    with writing.new_folder(out) as partial:
        files = _download(pair, out) if folder is None else Folder(folder, language)
        given = {split: files.held_out(split) for split in ("valid", "test")}
        training = files.training()
        stored = sum(path.stat().st_size for part in training.values() for path in part.paths)
        _require_room(out, min(disk_needed(pair)[1], 2 * stored))  # a sample needs less

        sample, total = _survey(training, language)
        if isinstance(vocabulary, int):
            log.info(f"learning a vocabulary of {vocabulary:,} from {len(sample):,} pairs")
            vocabulary = learn_vocabulary(_without_rare_letters(sample), vocabulary)
        vocabulary.save(partial)
        _require_room(out, total * _bytes_a_pair(sample, vocabulary))
        del sample

        log.info(f"cleaning and tokenising {total:,} pairs")
        held_out, dropped = HeldOut([]), Counter(dict.fromkeys(cleaning.RULES, 0))
        held_out.pairs = {split: list(_directed(pairs, source)) for split, pairs in given.items()}
        rough = itertools.chain.from_iterable(part.pairs() for part in training.values())
        cleaned = _cleaned(_with_progress(rough, "tokenising", total), language, dropped)
        pairs = held_out.remove_from(announced(_directed(cleaned, source), "train"))
        count = write_training_pairs(partial, pairs, vocabulary, dropped)
        about = {"name": "wmt14", "pair": pair, "languages": (source, target)}
        finish(partial, about, vocabulary, count, held_out, {"train": dropped})
    held_out.report()
    return Corpus(out)


def _other_language(pair: str) -> str:
    for language in VOCAB_SIZES:
        if pair.lower() in (f"en-{language}", f"{language}-en"):
            return language
    raise UserError(f"wmt14 has en-de, de-en, en-fr and fr-en, not {pair}: try --pair en-de")


def _download(pair: str, out: Path) -> Folder:
    language, cache = _other_language(pair), cache_folder() / "wmt14"
    downloads = wmt14_files.downloads(language)
    require_room(
        {cache: sum(download.bytes_to_come(cache) for download in downloads), out: disk_needed(pair)[1]},
        "make room, or choose another disk with --out, and with MINITRANSFORMER_CACHE for the downloads",
    )
    fetch_all(downloads, cache)
    return Folder(cache, language, trusted=True)


def _require_room(out: Path, size: int) -> None:
    require_room({out: size}, "make room, or choose another disk with --out")


def _survey(training: Mapping[Part, Source], language: str) -> tuple[list[Pair], int]:
    """Read everything once. Returns an even sample of clean pairs (reservoir sampling), and the count."""
    draw, total = random.Random(0).random, 0
    sample: list[Pair] = []
    for part, source in training.items():
        log.info(f"reading {source}")
        before = total
        not_text: list[int] = []
        for pair in _with_progress(source.pairs(), part.name, part.pairs):
            total += 1
            if "\0" in pair[0] or "\0" in pair[1]:
                not_text.append(total - before)
            if total <= SAMPLE_PAIRS:
                sample.append(pair)
            elif (place := draw() * total) < SAMPLE_PAIRS:
                sample[int(place)] = pair
        if len(not_text) > max(1, MOST_NOT_TEXT * (total - before)):
            raise UserError(
                f"{source}: line {not_text[0]} and {len(not_text) - 1} more are not UTF-8 text: "
                "save the files as UTF-8, or fetch them again"
            )
        wmt14_files.check_count(part, total - before)
    dropped: Counter[str] = Counter()
    sample = [
        (one[:LONGEST_SAMPLE], two[:LONGEST_SAMPLE]) for one, two in _cleaned(sample, language, dropped)
    ]
    if not sample:
        raise nothing_left(dropped)
    return sample, total


def _without_rare_letters(sample: list[Pair]) -> list[Pair]:
    """The web brings thousands of stray characters, and each would take a place in the vocabulary."""
    beyond_ascii = re.compile(r"[^\0-\x7f]")
    letters = Counter(letter for pair in sample for side in pair for letter in beyond_ascii.findall(side))
    rare = {letter for letter, _ in letters.most_common()[MOST_LETTERS:]}
    return [pair for pair in sample if not rare or rare.isdisjoint(pair[0] + pair[1])] or sample


def _bytes_a_pair(sample: list[Pair], vocabulary: Vocabulary) -> int:
    """With this vocabulary: a small one makes longer sentences."""
    few = sample[:: len(sample) // 1000 + 1]
    sentences = vocabulary.encode_cleaned([side for pair in few for side in pair])
    token_bytes, offset_bytes = 2 if len(vocabulary) <= 2**16 else 4, 8
    return sum((len(tokens) + 1) * token_bytes + offset_bytes for tokens in sentences) // len(few)


def _cleaned(pairs: Iterable[Pair], language: str, dropped: Counter[str]) -> Iterator[Pair]:
    for english, other in pairs:
        english, other = clean(english), clean(other)
        if fault := cleaning.fault_in_text(english, other, language):
            dropped[fault] += 1
        else:
            yield english, other


def _directed(pairs: Iterable[Pair], source: str) -> Iterable[Pair]:
    """Up to here English comes first, so that both directions get the same pairs and vocabulary."""
    return pairs if source == "en" else ((other, english) for english, other in pairs)


def _with_progress(pairs: Iterable[Pair], stage: str, total: int) -> Iterable[Pair]:
    return tqdm(pairs, stage, total, unit=" pairs", unit_scale=True, leave=False, disable=None)
