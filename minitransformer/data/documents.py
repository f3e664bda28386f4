"""Preparing text for a language model. Every byte is kept, and memory does not grow with the text.

The input may be a pipe, so it is first copied to a temporary file, the spool. A split is then a list of
spans in that file.
"""

import codecs
import hashlib
import heapq
import itertools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from minitransformer.data.corpus import BOUNDARY, Corpus, TokenWriter, write_index
from minitransformer.data.held_out import SHARE_SET_ASIDE, describe_overlap
from minitransformer.data.prepare import check_size, learn_vocabulary, progress
from minitransformer.data.reading_documents import read_documents
from minitransformer.data.text import MAX_HELD_CHARACTERS, Encoding, Files
from minitransformer.data.vocabulary import LONGEST_SAMPLE, Vocabulary
from minitransformer.system import writing
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)

Span = tuple[int, int]  # where some bytes start and stop in the spool
Chunk = tuple[str, str, bool]  # the context, the text that starts with it, and whether it ends a document

LEAST_VALID_BYTES, MOST_VALID_BYTES, MOST_VALID_DOCUMENTS = 100, 1_000_000, 10_000  # to set aside
SAMPLE_BYTES = 20_000_000  # the vocabulary is learned from about this many at most
BLOCK_BYTES = 250_000  # are read and tokenised at once
CHUNK, CONTEXT = 10_000, 200  # characters. A longer document is tokenised in chunks, each after some context
LONG_LINE = 20  # bytes of letters and digits. Shorter lines, such as "}" or a name, repeat in any text
HARMLESS_SHARE = 0.02  # of a split's lines. So few seen in training are counted, but get no warning

_END = b"\xff"  # follows each document in the spool. No UTF-8 text has this byte
_END_AS_TEXT = _END.decode(errors="surrogateescape")
_SIGNS = bytes(byte for byte in range(128) if not chr(byte).isalnum() and byte not in b"\n+*/=<>")


def prepare_text(
    out: PathLike,
    train: Files,
    valid: Files | None = None,
    test: Files | None = None,
    *,
    vocabulary: int | Vocabulary | None = None,
    encoding: Encoding = None,
) -> Corpus:
    """`vocabulary` is the size of the one to learn, or a model's, to use as it is."""
    check_size(vocabulary)
    if isinstance(vocabulary, Vocabulary):
        _tokenise([("", "A first check,  before\n\tany reading.", True)], vocabulary)
    with writing.new_folder(Path(out)) as folder:
        spool, splits = Spool(folder / "spool"), {}
        # Training comes last, so that a fault in the other files shows early, and `candidates` are its own.
        for split, files in {"valid": valid, "test": test, "train": train}.items():
            if files is not None:
                start = spool.size
                candidates = heapq.nlargest(MOST_VALID_DOCUMENTS, spool.add(read_documents(files, encoding)))
                splits[split] = [(start, spool.size)]
                _check_split(split, spool.size - start)
        if valid is None:
            splits |= _set_aside(spool, splits["train"][0], candidates)
        splits = {split: splits[split] for split in ("train", "valid", "test") if split in splits}
        if not isinstance(vocabulary, Vocabulary):
            vocabulary = learn_vocabulary(_sample(spool, splits["train"]), vocabulary, spacing=True)
        vocabulary.save(folder)
        counts = {}
        for split, spans in splits.items():
            with TokenWriter(folder / f"{split}.target", vocabulary) as writer:
                blocks = progress(spool.text(spans), "tokenising", "blocks", _size(spans) // BLOCK_BYTES + 1)
                for chunks in _in_chunks(blocks, vocabulary):
                    writer.write(np.array(_tokenise(chunks, vocabulary), np.int32))
            counts[split] = writer.sentences
        about = {"name": "text", "languages": None, **_find_overlap(spool, splits)}
        spool.path.unlink()
        write_index(folder, about, vocabulary, counts, {})
    return Corpus(out)


class Spool:
    def __init__(self, path: Path) -> None:
        self.path, self.size = path, 0

    def add(self, chunks: Iterable[str | None]) -> Iterator[tuple[bytes, Span]]:
        """Append the documents that are not empty, and yield the hash and the span of each."""
        with writing.create(self.path, "a") as file:
            start, digest = self.size, hashlib.sha256()
            for chunk in progress(chunks, "reading", "chunks"):
                if chunk:
                    digest.update(encoded := chunk.encode())
                    self.size += file.write(encoded)
                elif chunk is None and self.size > start:
                    self.size += file.write(_END)
                    yield digest.digest(), (start, self.size)
                    start, digest = self.size, hashlib.sha256()

    def blocks(self, spans: Iterable[Span], size: int) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for start, stop in spans:
                file.seek(start)
                yield from (file.read(min(size, stop - place)) for place in range(start, stop, size))
        yield _END  # the last document may have lost its end to the valid split

    def text(self, spans: Iterable[Span]) -> Iterator[str]:
        return codecs.iterdecode(self.blocks(spans, BLOCK_BYTES), "utf-8", "surrogateescape")


def _size(spans: Iterable[Span]) -> int:
    return sum(stop - start for start, stop in spans)


def _check_split(split: str, size: int) -> None:
    if not size:
        raise UserError(
            f"the files of --{split} hold no text: check them. Hidden and binary files are not read"
        )
    if split != "train" and size > MAX_HELD_CHARACTERS:
        raise UserError(f"the {split} split is over the limit of {MAX_HELD_CHARACTERS:,} bytes: give a part")


def _set_aside(spool: Spool, whole: Span, candidates: list[tuple[bytes, Span]]) -> dict[str, list[Span]]:
    """Whole documents, chosen by their hash so that copies stay together. Failing that, the text's end."""
    room, valid = min(MOST_VALID_BYTES, int(SHARE_SET_ASIDE * _size([whole]))), list[Span]()
    if room < LEAST_VALID_BYTES:
        log.warning("there is too little text to set any aside, so there is no valid split")
        return {}
    left = room
    for _, group in itertools.groupby(candidates, key=lambda candidate: candidate[0]):
        if (size := _size(copies := [span for _, span in group])) <= left:
            valid, left = valid + copies, left - size
    if left < room / 2 or len(valid) > MOST_VALID_DOCUMENTS / 2:
        log.info(f"set aside {len(valid):,} of the documents, {room - left:,} bytes, as the valid split")
    else:
        end = next(spool.blocks([(whole[1] - room, whole[1])], room))
        start = end.find(b"\n", 0, room // 2) + 1  # of a line, or else of a character
        start = next(place for place in range(start, room) if not 0x80 <= end[place] < 0xC0)
        valid = [(whole[1] - room + start, whole[1])]
        log.info(f"set aside the last {_size(valid):,} bytes of the text as the valid split")
    edges = [whole[0], *itertools.chain(*sorted(valid)), whole[1]]
    return {"train": list(zip(edges[::2], edges[1::2], strict=True)), "valid": sorted(valid)}


def _sample(spool: Spool, spans: list[Span]) -> list[str]:
    """Short stretches at even steps through the text."""
    blocks = itertools.islice(spool.blocks(spans, LONGEST_SAMPLE), 0, None, _size(spans) // SAMPLE_BYTES + 1)
    return [part.decode(errors="ignore") for block in blocks for part in block.split(_END) if part]


def _in_chunks(blocks: Iterable[str], vocabulary: Vocabulary) -> Iterator[list[Chunk]]:
    """The chunks that each block completes."""
    context, rest, start = "", "", CHUNK - 2 * CONTEXT  # the next chunk's context begins at `start`
    for block in blocks:
        chunks = []
        for number, part in enumerate(block.split(_END_AS_TEXT)):
            if number and rest:
                chunks.append((context, rest, True))
                context = rest = ""
            rest += part
            while len(rest) > CHUNK + CONTEXT:
                cut = start + _token_boundary(rest[start : CHUNK + CONTEXT], vocabulary)
                chunks.append((context, rest[:cut], False))
                context, rest = rest[start:cut], rest[start:]
        yield chunks


def _token_boundary(text: str, vocabulary: Vocabulary) -> int:
    """A place in the middle third of the text that no token spans. The end of a word is tried first."""
    (tokens,), places = vocabulary.encode_exactly([text]), range(2 * CONTEXT, CONTEXT, -1)
    for cut in sorted(places, key=lambda cut: text[cut - 1].isspace() or not text[cut].isspace()):
        (before,) = vocabulary.encode_exactly([text[:cut]])
        if tokens[: len(before)] == before:
            return cut
    raise UserError(f"this vocabulary has a token of over {CONTEXT} characters: leave out --vocab-from")


def _tokenise(chunks: list[Chunk], vocabulary: Vocabulary) -> list[int]:
    """Without its context, a chunk would be tokenised as the start of a text, which may gain a space."""
    tokens: list[int] = []
    encoded = vocabulary.encode_exactly([text for _, text, _ in chunks])
    for (context, text, is_last), ids in zip(chunks, encoded, strict=True):
        before = vocabulary.encode_exactly([context])[0] if context else []
        if vocabulary.spell(before + ids[len(before) :]) != text:
            raise UserError(
                "the vocabulary of --vocab-from would change this text's spacing or characters: leave out "
                "--vocab-from to learn a vocabulary, or choose a model whose tokens are bytes, such as GPT-2"
            )
        tokens += ids[len(before) :] + [BOUNDARY] * is_last
    return tokens


def _find_overlap(spool: Spool, splits: dict[str, list[Span]]) -> dict[str, dict[str, int]]:
    """Count the different lines of each held-out split, and those that are anywhere in training."""
    wanted = {}
    for split in [split for split in splits if split != "train"]:
        lines = set().union(*_lines(spool, splits[split])) - {b""}
        long = {line for line in lines if len(line) >= LONG_LINE}
        # In a list of names or words, the short lines are the text.
        wanted[split] = long if sum(map(len, long)) > sum(map(len, lines)) / 4 else lines
    unseen = set().union(*wanted.values())
    for block in _lines(spool, splits["train"]):
        unseen.difference_update(block)
    seen = {split: len(lines - unseen) for split, lines in wanted.items()}
    for split, lines in wanted.items():
        if seen[split] > HARMLESS_SHARE * len(lines):
            log.warning(describe_overlap(split, seen[split], len(lines), "lines"))
    return {"seen_in_training": seen, "lines": {split: len(lines) for split, lines in wanted.items()}}


def _lines(spool: Spool, spans: list[Span]) -> Iterator[list[bytes]]:
    """Without ASCII's case, punctuation and spacing. Each sentence of a long line counts as a line."""
    rest = b""
    for block in spool.blocks(spans, BLOCK_BYTES):
        block = rest + block
        for ending in (_END, b". ", b"? ", b"! ", "。".encode()):
            block = block.replace(ending, b"\n")
        block, _, rest = block.rpartition(b"\n")
        rest = rest[-BLOCK_BYTES:]
        yield block.lower().translate(None, _SIGNS).split(b"\n")
