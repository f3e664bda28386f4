"""From trees to an ordinary prepared corpus: the words are the source, and the moves are the target."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from minitransformer.data import Corpus, Vocabulary
from minitransformer.data.corpus import split_writers, write_index
from minitransformer.data.held_out import HeldOut, Pair
from minitransformer.data.pairs import announced
from minitransformer.data.prepare import write_text
from minitransformer.data.symbols import MAX_SENTENCE_TOKENS, UNKNOWN
from minitransformer.data.text import Encoding, held
from minitransformer.data.vocabulary import MAX_VOCAB_SIZE
from minitransformer.parsing.lexicon import Lexicon
from minitransformer.parsing.moves import NOTATIONS, to_tokens
from minitransformer.parsing.reading import read_trees
from minitransformer.parsing.trees import Tree, normalise
from minitransformer.system import writing
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)

DEFAULT_VOCAB_SIZE = 3000

Files = PathLike | Sequence[PathLike]  # each a file of trees, or a folder of such files


def prepare_trees(
    out: PathLike,
    train: Files,
    valid: Files | None = None,
    test: Files | None = None,
    *,
    vocabulary: int | Vocabulary | None = None,
    notation: str | None = None,
    encoding: Encoding = None,
    name: str = "trees",
) -> Corpus:
    """Prepare your own trees. `vocabulary` is the size of one to learn, or a parser's, to use as it is."""
    given = {"train": train, "valid": valid, "test": test}
    splits = {
        split: _trees_in(_paths(files), encoding) for split, files in given.items() if files is not None
    }
    return prepare(out, name, splits, vocabulary, notation)


def _paths(files: Files) -> list[Path]:
    paths = []
    for path in map(Path, [files] if isinstance(files, str) or not isinstance(files, Sequence) else files):
        if not path.exists():
            raise UserError(f"there is no file {path}: check the name and the folder")
        inside = (file for file in path.rglob("*") if file.is_file() and not file.name.startswith("."))
        paths += sorted(inside) if path.is_dir() else [path]
    return paths


def _trees_in(paths: list[Path], encoding: Encoding) -> Iterator[Tree]:
    return (tree for path in paths for tree in read_trees(path, encoding))


def prepare(
    out: PathLike,
    name: str,
    splits: Mapping[str, Iterable[Tree]],
    vocabulary: int | Vocabulary | None = None,
    notation: str | None = None,
) -> Corpus:
    """Write a corpus. If there is no "valid" split, a few training trees are set aside."""
    choice, notation = _choose(vocabulary, notation)
    dropped = {split: Counter[str]() for split in splits}
    pairs = {split: _pairs(trees, notation, dropped[split]) for split, trees in splits.items()}
    held_out = HeldOut([] if "valid" in splits else ["valid"])

    with writing.new_folder(Path(out)) as folder:
        for split in sorted(splits.keys() - {"train"}, reverse=True):
            held_out.pairs[split] = held(pairs[split], f"the {split} split", lambda pair: len(pair[1]))
            if not held_out.pairs[split]:
                raise UserError(f"the {split} files hold no trees: check them, or leave out --{split}")
        spool = folder / "train.tsv"  # millions of parsed sentences need not fit in memory
        with writing.create_text(spool) as file:
            for pair in announced(pairs["train"], "train"):
                held_out.consider(pair)
                print(*pair, sep="\t", file=file)
        held_out.choose()
        if isinstance(choice, int):
            choice = _learn(
                (pair for pair in _unspool(spool) if not held_out.split_of(pair)), notation, choice
            )
        choice.vocabulary.save(folder)

        training = held_out.remove_from(_unspool(spool))
        count = _write_tokens(folder, "train", training, choice, dropped["train"])
        spool.unlink()
        if count == 0:
            reasons = ", ".join(f"{number} dropped: {why}" for why, number in dropped["train"].items())
            raise UserError(
                f"there are no training trees ({reasons or 'the files are empty'}): check --train"
            )
        counts = {"train": count} | {split: len(kept) for split, kept in held_out.pairs.items() if kept}
        for split in counts.keys() - {"train"}:
            _write_tokens(folder, split, iter(held_out.pairs[split]), choice, Counter())
            with_trees = [(words, rest.partition("\t")[2]) for words, rest in held_out.pairs[split]]
            write_text(folder, split, with_trees)  # for `parse` and `score-trees`
        write_index(folder, {"name": name, **held_out.facts()}, choice.vocabulary, counts, dropped)
    held_out.report()
    return Corpus(out)


def _choose(vocabulary: int | Vocabulary | None, notation: str | None) -> tuple[int | Lexicon, str]:
    if notation not in (None, *NOTATIONS):
        raise UserError(f"the notation must be {' or '.join(NOTATIONS)}, not {notation!r}")
    if isinstance(vocabulary, Vocabulary):
        lexicon = Lexicon(vocabulary, "the model of --vocab-from")
        if notation not in (None, lexicon.notation):
            raise UserError(
                f"the model of --vocab-from has the {lexicon.notation} notation: leave out --notation"
            )
        return lexicon, lexicon.notation
    if vocabulary is not None and vocabulary > MAX_VOCAB_SIZE:
        raise UserError(f"--vocab-size is at most {MAX_VOCAB_SIZE:,}. The paper's parser has 16,000")
    return DEFAULT_VOCAB_SIZE if vocabulary is None else vocabulary, notation or NOTATIONS[0]


def _pairs(trees: Iterable[Tree], notation: str, dropped: Counter[str]) -> Iterator[Pair]:
    """The words, and then both the target tokens and the tree as it was given, with a tab between them."""
    for tree in tqdm(trees, "reading", unit=" trees", unit_scale=True, delay=2, leave=False, disable=None):
        if plain := normalise(tree):
            yield " ".join(plain.words()), f"{' '.join(to_tokens(plain, notation))}\t{tree}"
        else:
            dropped["no words"] += 1


def _unspool(path: Path) -> Iterator[Pair]:
    with path.open(encoding="utf-8", newline="\n") as file:
        for line in file:
            words, _, rest = line[:-1].partition("\t")
            yield words, rest


def _sides(pair: Pair) -> tuple[list[str], list[str]]:
    return pair[0].split(), pair[1].partition("\t")[0].split()


def _learn(pairs: Iterable[Pair], notation: str, size: int) -> Lexicon:
    words, tokens = Counter[str](), Counter[str]()
    for source, target in map(_sides, pairs):
        words.update(source)
        tokens.update(target)
    lexicon = Lexicon.learn(words, tokens, notation, size)
    if tokens and (found := len(lexicon.vocabulary)) < size:
        log.info(f"these trees are too few for a vocabulary of {size}, so it is reduced to {found}")
    return lexicon


def _write_tokens(
    folder: Path, split: str, pairs: Iterator[Pair], lexicon: Lexicon, dropped: Counter[str]
) -> int:
    """Returns how many trees were written."""
    count = unknown = 0
    with split_writers(folder, split, lexicon.vocabulary) as (sources, targets):
        while block := [_sides(pair) for pair in itertools.islice(pairs, 2000)]:
            kept = [(words, tokens) for words, tokens in block if len(tokens) <= MAX_SENTENCE_TOKENS]
            if len(kept) < len(block):
                dropped[f"over {MAX_SENTENCE_TOKENS} tokens"] += len(block) - len(kept)
            moves = [lexicon.encode_moves(tokens) for _, tokens in kept]
            sources.write([lexicon.encode_words(words) for words, _ in kept])
            targets.write(moves)
            count, unknown = count + len(kept), unknown + sum(ids.count(UNKNOWN) for ids in moves)
    if split == "train" and unknown > targets.token_count / 50:
        log.warning(
            f"the vocabulary lacks {unknown / targets.token_count:.0%} of the moves that build these trees, "
            "so a parser cannot learn those: prepare them with a larger --vocab-size"
        )
    return count
