"""From streams of sentence pairs to a prepared corpus, in memory that does not grow with their length."""

import hashlib
import itertools
import logging
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from minitransformer import storage
from minitransformer.data.corpus import INDEX_FILE, SIDES, Corpus, SentenceWriter, split_writers
from minitransformer.data.held_out import HeldOut, Pair
from minitransformer.data.tables import TableFormat, read_table
from minitransformer.data.text import clean, read_lines, side_by_side
from minitransformer.data.vocabulary import LONGEST_SAMPLE, MAX_VOCAB_SIZE, Vocabulary
from minitransformer.errors import UserError
from minitransformer.symbols import MAX_SENTENCE_TOKENS

log = logging.getLogger(__name__)

DEFAULT_VOCAB_SIZE = 8000
SAMPLE_PAIRS = 300_000  # the vocabulary is learned from at most this many

Files = storage.PathLike | Sequence[storage.PathLike]  # a table of pairs, or a source and a target file


def prepare_files(
    out: storage.PathLike,
    train: Files,
    valid: Files | None = None,
    test: Files | None = None,
    *,
    vocabulary: int | Vocabulary | None = None,
    encoding: str | None = None,
    table: TableFormat | None = None,
) -> Corpus:
    """Prepare your own text. `vocabulary` is the size of the one to learn, or a model's, to use as it is."""
    dropped: dict[str, Counter[str]] = {}
    splits = {}
    for split, files in {"train": train, "valid": valid, "test": test}.items():
        if files is not None:
            dropped[split] = Counter()
            splits[split] = read_pairs(files, encoding, table, dropped[split])
    return prepare(out, "files", splits, vocabulary, [] if "valid" in splits else ["valid"], dropped)


def read_pairs(
    files: Files,
    encoding: str | None = None,
    table: TableFormat | None = None,
    dropped: Counter[str] | None = None,
) -> Iterator[Pair]:
    paths = [files] if isinstance(files, str) or not isinstance(files, Sequence) else list(files)
    for path in paths:
        if not Path(path).exists():
            raise UserError(f"there is no file {path}: check the name and the folder")
    if len(paths) == 1:
        return read_table(
            paths[0], encoding, table or TableFormat(), Counter() if dropped is None else dropped
        )
    if len(paths) == 2:
        source, target = paths
        return side_by_side(read_lines(source, encoding), read_lines(target, encoding), (source, target))
    raise UserError(f"a split is two files (SRC TGT) or one table of pairs, not {len(paths)} files")


def prepare(
    out: storage.PathLike,
    name: str,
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
        held_out.pairs[split] = [pair for pair in map(_clean_pair, splits[split]) if any(pair)]
        if not held_out.pairs[split]:
            raise UserError(f"the {split} files hold no pairs: check them, or leave out --{split}")

    with storage.new_folder(Path(out)) as folder:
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
        count, fingerprint = _write_tokens(folder, "train", training, vocabulary, dropped["train"])
        spool.unlink()
        finish(folder, {"name": name}, vocabulary, count, fingerprint, held_out, dropped)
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
    fingerprint: str,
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
    write_index(folder, about, vocabulary, pairs, fingerprint, dropped)


def write_index(
    folder: Path,
    about: Mapping[str, object],
    vocabulary: Vocabulary,
    pairs: Mapping[str, int],
    fingerprint: str,
    dropped: Mapping[str, Counter[str]],
) -> None:
    index = {
        **about,
        "pairs": pairs,
        "dropped": {split: dict(reasons) for split, reasons in dropped.items() if reasons},
        "vocabulary_sha256": vocabulary.sha256,
        "train_sha256": fingerprint,
    }
    storage.write_json(folder / INDEX_FILE, "data", index)


def fingerprint_of(vocabulary: Vocabulary, writers: Iterable[SentenceWriter]) -> str:
    hashes = vocabulary.sha256 + "".join(writer.hash.hexdigest() for writer in writers)
    return hashlib.sha256(hashes.encode()).hexdigest()


def _clean_pair(pair: Pair) -> Pair:
    return clean(pair[0]), clean(pair[1])


def _spool(pairs: Iterable[Pair], path: Path, held_out: HeldOut, dropped: Counter[str]) -> list[Pair]:
    """Write the cleaned pairs to a file, and return an even sample of them (reservoir sampling)."""
    rng, seen = random.Random(0), 0
    sample: list[Pair] = []
    with path.open("w", encoding="utf-8", newline="\n") as file:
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
) -> tuple[int, str]:
    """Returns how many pairs were written, and a hash of their tokens."""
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
    return count, fingerprint_of(vocabulary, writers)


def write_text(folder: Path, split: str, pairs: list[Pair]) -> None:
    for side, lines in zip(SIDES, zip(*pairs, strict=True), strict=True):
        (folder / f"{split}.{side}.txt").write_bytes("".join(f"{line}\n" for line in lines).encode())


def nothing_left(dropped: Counter[str]) -> UserError:
    reasons = ", ".join(f"{count} dropped: {reason}" for reason, count in dropped.items())
    return UserError(
        f"there are no training pairs ({reasons or 'the files are empty'}): give one sentence a line"
    )


_T = TypeVar("_T")


def _with_progress(items: Iterable[_T], stage: str) -> Iterable[_T]:
    return tqdm(items, stage, unit=" pairs", unit_scale=True, delay=2, leave=False, disable=None)
