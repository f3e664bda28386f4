"""From streams of sentence pairs to a prepared corpus, in memory that does not grow with their length."""

import itertools
import logging
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from minitransformer.data.corpus import SIDES, Corpus, split_writers, write_index
from minitransformer.data.held_out import HeldOut, Pair
from minitransformer.data.languages import Languages, languages_of_files, languages_of_pair
from minitransformer.data.pairs import Files, PairReader, TableFormat, corpora_in
from minitransformer.data.symbols import MAX_SENTENCE_TOKENS
from minitransformer.data.text import Encoding, clean
from minitransformer.data.vocabulary import LONGEST_SAMPLE, MAX_VOCAB_SIZE, Vocabulary
from minitransformer.system import writing
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)

DEFAULT_VOCAB_SIZE = 8000
SAMPLE_PAIRS = 300_000  # the vocabulary is learned from at most this many


def prepare_files(
    out: PathLike,
    train: Files,
    valid: Files | None = None,
    test: Files | None = None,
    *,
    vocabulary: int | Vocabulary | None = None,
    encoding: Encoding = None,
    table: TableFormat | None = None,
    pair: str | None = None,
) -> Corpus:
    """Prepare your own text. `vocabulary` is the size of the one to learn, or a model's, to use as it is."""
    given = {"train": train, "valid": valid, "test": test}
    corpora = {split: corpora_in(files) for split, files in given.items() if files is not None}
    # Two files have the order that the user gave them, so tables follow those.
    by_name = (languages_of_files(*paths) for split in corpora.values() for paths in split if len(paths) == 2)
    languages = next(filter(None, by_name), None) if pair is None else languages_of_pair(pair)
    reader = PairReader(encoding, table or TableFormat(), languages)
    dropped = {split: Counter[str]() for split in corpora}
    splits = {
        split: itertools.chain(*(reader.read(paths, dropped[split]) for paths in corpora[split]))
        for split in corpora
    }
    set_aside = [] if "valid" in splits else ["valid"]
    return prepare(out, "files", reader.languages, splits, vocabulary, set_aside, dropped)


def prepare(
    out: PathLike,
    name: str,
    languages: Languages | None,
    splits: Mapping[str, Iterable[Pair]],
    vocabulary: int | Vocabulary | None,
    set_aside: Sequence[str] = (),
    dropped: Mapping[str, Counter[str]] | None = None,
) -> Corpus:
    """Write a corpus. The splits named in `set_aside` are taken out of the training pairs."""
    vocabulary = DEFAULT_VOCAB_SIZE if vocabulary is None else vocabulary
    check_size(vocabulary)
    dropped = {"train": Counter[str](), **(dropped or {})}
    held_out = HeldOut(set_aside)
    for split in sorted(splits.keys() - {"train"}, reverse=True):
        held_out.keep(split, splits[split])
        if not held_out.pairs[split]:
            raise UserError(f"the {split} files hold no pairs: check them, or leave out --{split}")

    with writing.new_folder(Path(out)) as folder:
        # The input may be a pipe, and we need it twice: to learn the vocabulary, then to use it.
        spool = folder / "train.tsv"
        sample = _spool(splits["train"], spool, held_out, dropped["train"])
        held_out.choose()
        if isinstance(vocabulary, int):
            vocabulary = learn_vocabulary(
                [pair for pair in sample if not held_out.split_of(pair)], vocabulary
            )
        vocabulary.save(folder)

        training = held_out.remove_from(_unspool(spool))
        count = _write_tokens(folder, "train", training, vocabulary, dropped["train"])
        spool.unlink()
        finish(folder, {"name": name, "languages": languages}, vocabulary, count, held_out, dropped)
    held_out.report()
    return Corpus(out)


def check_size(vocabulary: int | Vocabulary) -> None:
    if isinstance(vocabulary, int) and vocabulary > MAX_VOCAB_SIZE:
        raise UserError(f"--vocab-size is at most {MAX_VOCAB_SIZE:,}. The paper's is 37,000")


def finish(
    folder: Path,
    about: Mapping[str, object],
    vocabulary: Vocabulary,
    count: int,
    held_out: HeldOut,
    dropped: Mapping[str, Counter[str]],
) -> None:
    """Once `count` training pairs are written, add the other splits, and last the index."""
    if count == 0:
        raise nothing_left(dropped["train"])
    pairs = {"train": count}
    for split, kept in held_out.pairs.items():
        if kept:
            pairs[split] = len(kept)
            write_text(folder, split, kept)
            _write_tokens(folder, split, filter(all, kept), vocabulary, Counter())
    write_index(folder, {**about, **held_out.facts()}, vocabulary, pairs, dropped)


def _clean_pair(pair: Pair) -> Pair:
    return clean(pair[0]), clean(pair[1])


def _spool(pairs: Iterable[Pair], path: Path, held_out: HeldOut, dropped: Counter[str]) -> list[Pair]:
    """Write the cleaned pairs to a file, and return an even sample of them (reservoir sampling)."""
    rng, seen = random.Random(0), 0
    sample: list[Pair] = []
    with writing.create_text(path) as file:
        for pair in map(_clean_pair, _with_progress(pairs, "reading")):
            if not all(pair):
                dropped["empty side"] += 1
                continue
            file.write(f"{pair[0]}\t{pair[1]}\n")
            held_out.consider(pair)
            seen += 1
            pair = pair[0][:LONGEST_SAMPLE], pair[1][:LONGEST_SAMPLE]
            if len(sample) < SAMPLE_PAIRS:
                sample.append(pair)
            elif (place := rng.randrange(seen)) < SAMPLE_PAIRS:
                sample[place] = pair
    if not sample:
        raise nothing_left(dropped)
    return sample


def _unspool(path: Path) -> Iterator[Pair]:
    with path.open(encoding="utf-8", newline="\n") as file:
        for line in _with_progress(file, "encoding"):
            source, target = line[:-1].split("\t")
            yield source, target


def learn_vocabulary(sample: list[Pair], size: int) -> Vocabulary:
    vocabulary = Vocabulary.learn([sentence for pair in sample for sentence in pair], size)
    if len(vocabulary) < size:
        log.warning(
            f"this text is too small for a vocabulary of {size}, so it is reduced to {len(vocabulary)}"
        )
    return vocabulary


def _write_tokens(
    folder: Path, split: str, pairs: Iterator[Pair], vocabulary: Vocabulary, dropped: Counter[str]
) -> int:
    """Returns how many pairs were written."""
    count = 0
    with split_writers(folder, split, vocabulary) as writers:
        while block := list(itertools.islice(pairs, 2000)):
            sides = (vocabulary.encode_cleaned(list(side)) for side in zip(*block, strict=True))
            kept = [pair for pair in zip(*sides, strict=True) if max(map(len, pair)) <= MAX_SENTENCE_TOKENS]
            if len(kept) < len(block):
                dropped[f"over {MAX_SENTENCE_TOKENS} tokens"] += len(block) - len(kept)
            for side, writer in enumerate(writers):
                writer.write([pair[side] for pair in kept])
            count += len(kept)
    return count


def write_text(folder: Path, split: str, pairs: list[Pair]) -> None:
    for side, lines in zip(SIDES, zip(*pairs, strict=True), strict=True):
        with writing.create_text(folder / f"{split}.{side}.txt") as file:
            print(*lines, sep="\n", file=file)


def nothing_left(dropped: Counter[str]) -> UserError:
    reasons = ", ".join(f"{count} dropped: {reason}" for reason, count in dropped.items())
    return UserError(
        f"there are no training pairs ({reasons or 'the files are empty'}): give one sentence a line"
    )


_T = TypeVar("_T")


def _with_progress(items: Iterable[_T], stage: str) -> Iterable[_T]:
    return tqdm(items, stage, unit=" pairs", unit_scale=True, delay=2, leave=False, disable=None)
