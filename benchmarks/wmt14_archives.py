"""Archives with the layout, the size and the dirt of WMT14's en-de, made from samples of its text.

A line joins the start of one real sentence to the end of another, and has two invented words. Those follow
Zipf's law, so the number of different words keeps growing, as it does in real text.
"""

import gzip
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from minitransformer.data.wmt14_files import ARCHIVES, Folder, Part, held_out_parts, training_parts
from minitransformer.system import writing

BLOCK_PAIRS = 10_000
RAREST_RANK = 1e8
IN_A_FOLDER = {"Europarl v7": "training/", "Common Crawl": "", "News Commentary v9": "training/"}


class Sentences:
    def __init__(self, samples: Folder) -> None:
        pairs = [pair for source in samples.training().values() for pair in source.pairs()]
        pairs += samples.held_out("valid")
        self.heads, self.tails, self.stems = [], [], []
        for side in zip(*pairs, strict=True):
            lines = [line.split() for line in side]
            self.heads.append([" ".join(words[: len(words) // 2]) for words in lines])
            self.tails.append([" ".join(words[len(words) // 2 : -2] + words[-1:]) for words in lines])
            stems = (word for words in lines for word in words if word.isalpha() and len(word) < 9)
            self.stems.append(list(dict.fromkeys(stems)))

    def lines(self, side: int, count: int, seed: list[int]) -> list[str]:
        """The same seed gives the two sides of the same pairs."""
        rng = np.random.default_rng(seed)
        heads, tails, stems = self.heads[side], self.tails[side], self.stems[side]
        starts, ends = rng.integers(len(heads), size=(2, count)).tolist()
        second, first = np.divmod((RAREST_RANK ** rng.random(2 * count)).astype(np.int64), len(stems))
        invented = [
            stems[one] + stems[two].lower() if two else stems[one]
            for one, two in zip(first.tolist(), (second % len(stems)).tolist(), strict=True)
        ]
        return [
            f"{heads[start]} {one} {two} {tails[end]}"
            for start, end, one, two in zip(starts, ends, invented[::2], invented[1::2], strict=True)
        ]


def dirty_blocks(sentences: Sentences, part: Part, side: int, count: int) -> Iterator[bytes]:
    for start in range(0, count, BLOCK_PAIRS):
        seed, size = [part.pairs, start], min(BLOCK_PAIRS, count - start)
        lines = sentences.lines(side, size, seed)
        if part.name == "Europarl v7":  # empty sides
            for place in range(side * 7, size, 350):
                lines[place] = ""
        if part.name == "News Commentary v9":  # bare CRs, in different numbers on the two sides
            for place in range(0, size, (70, 55)[side]):
                lines[place] = lines[place].replace(" ", "\r", 1)
        if part.name == "Common Crawl":
            for place in range(3, size, 300):  # stray characters
                lines[place] += f" {chr(0x4E00 + (start // 97 + place) % 5000)}\u2028"
            if side == 1:
                some = size // 50
                lines[:some] = sentences.lines(1, some, [*seed, 1])  # a misaligned block
                lines[some : 2 * some] = sentences.lines(0, some, [*seed, 2])  # English
            if start == 0:
                lines[-1] = " ".join(lines[:200])  # over 4,000 tokens
        yield "".join(f"{line}\n" for line in lines).encode()


def add_member(archive: BinaryIO, name: str, chunks: Iterable[tuple[int, bytes]]) -> None:
    """A row of gzip streams is one gzip file, so each chunk (its size, its stream) is compressed alone."""
    member, start = tarfile.TarInfo(name), archive.tell()
    archive.write(gzip.compress(member.tobuf(), 0, mtime=0))
    for size, compressed in chunks:
        member.size += size
        archive.write(compressed)
    archive.write(gzip.compress(bytes(-member.size % tarfile.BLOCKSIZE), mtime=0))
    archive.seek(start)
    archive.write(gzip.compress(member.tobuf(), 0, mtime=0))  # level 0 keeps its length
    archive.seek(0, 2)


def chunk(content: bytes, level: int = 1) -> tuple[int, bytes]:
    return len(content), gzip.compress(content, level, mtime=0)


def build(samples: Path, folder: Path, share: float) -> None:
    """Write `share` of the corpus into `folder`. Archives that are there already are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    given, sentences = Folder(samples, "de"), None
    end = chunk(bytes(2 * tarfile.BLOCKSIZE))[1]
    for split, part in held_out_parts("de").items():
        with writing.replacing(folder / ARCHIVES[part.name].name) as path, path.open("wb") as archive:
            for name, side in zip(part.files, zip(*given.held_out(split), strict=True), strict=True):
                text = "".join(f'<seg id="{number}">\n{line}\n</seg>\n' for number, line in enumerate(side))
                add_member(archive, f"{ARCHIVES[part.name].name[:-4]}/{name}", [chunk(text.encode())])
            archive.write(end)
    for part in training_parts("de"):
        published, count = ARCHIVES[part.name], round(part.pairs * share)
        if (folder / published.name).exists():
            continue
        sentences = sentences or Sentences(given)
        sides = [[chunk(block) for block in dirty_blocks(sentences, part, side, count)] for side in (0, 1)]
        # The other languages fill the archive to its size. They come first, which is the slowest order.
        filler = chunk("\n".join(sentences.lines(1, 2000, [0])).encode(), 6)
        room = published.most_bytes * share - sum(len(stream) for side in sides for _, stream in side)
        names = [IN_A_FOLDER[part.name] + name for name in part.files]
        with writing.replacing(folder / published.name) as path, path.open("wb") as archive:
            for language in ("cs", "es", "fr"):
                for ending in (language, "en"):
                    name = names[0].replace("de-en.en", f"{language}-en.{ending}")
                    add_member(archive, name, [filler] * int(room / 6 / len(filler[1])))
            for side in (1, 0):
                add_member(archive, names[side], sides[side])
            archive.write(end)
