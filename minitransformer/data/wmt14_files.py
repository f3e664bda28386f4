"""The files of WMT14: what is published, and how to find it in a folder."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from minitransformer.data.download import Download
from minitransformer.data.held_out import Pair
from minitransformer.data.sources import ParquetFiles, Text, TwoTexts, parquet_languages
from minitransformer.data.text import clean
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

# Sizes and SHA-256 sums are as tensorflow_datasets records them, and MD5 sums as Sockeye and sacreBLEU do.
# They give no size for the last two, so those are generous bounds.
_SITE = "https://www.statmt.org"
ARCHIVES = {
    "Europarl v7": Download(
        f"{_SITE}/wmt13/training-parallel-europarl-v7.tgz",
        "sha256:0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
        657_632_379,
    ),
    "Common Crawl": Download(
        f"{_SITE}/wmt13/training-parallel-commoncrawl.tgz",
        "sha256:c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
        918_311_367,
    ),
    "News Commentary v9": Download(
        f"{_SITE}/wmt14/training-parallel-nc-v9.tgz",
        "sha256:cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485",
        80_418_416,
    ),
    "United Nations": Download(
        f"{_SITE}/wmt13/training-parallel-un.tgz",
        "sha256:29141b5c1eba149a94f7a59d3b1a834b2e47fe0f8758d68dcd77a3d3f497ee47",
        2_365_634_246,
    ),
    "Giga French-English": Download(
        f"{_SITE}/wmt10/training-giga-fren.tar",
        "sha256:3ff8319f6919393520559bfbc7ad6a747ec81b3abc7be9993b338d4b017b4d9a",
        2_595_102_720,
    ),
    "newstest2013": Download(f"{_SITE}/wmt14/dev.tgz", "md5:88ba3fc60b2278d59277122e1c7dd6e7", 60_000_000),
    "newstest2014": Download(
        f"{_SITE}/wmt14/test-full.tgz", "md5:a8cd784e006feb32ac6f3d9ec7eb389a", 30_000_000
    ),
}
FILTERED_TEST_PAIRS = 2737  # WMT also published a shorter en-de test set, under the same file names
DEEPEST = 4  # folders below the one given, in which files are looked for

Source = TwoTexts | ParquetFiles  # its pairs have English first


@dataclass(frozen=True)
class Part:
    name: str
    files: tuple[str, str]  # English first
    pairs: int  # as published

    def check_count(self, count: int) -> None:
        if count != self.pairs:
            log.warning(f"{self.name} has {count:,} pairs here, and {self.pairs:,} as published")


def training_parts(language: str) -> list[Part]:
    """What there is for English with "de" or "fr"."""
    stems = {
        "Europarl v7": (f"europarl-v7.{language}-en", {"de": 1_920_209, "fr": 2_007_723}),
        "Common Crawl": (f"commoncrawl.{language}-en", {"de": 2_399_123, "fr": 3_244_152}),
        "News Commentary v9": (f"news-commentary-v9.{language}-en", {"de": 201_288, "fr": 183_251}),
        "United Nations": ("undoc.2000.fr-en", {"fr": 12_886_831}),
        "Giga French-English": ("giga-fren.release2.fixed", {"fr": 22_520_376}),
    }
    return [
        Part(name, (f"{stem}.en", f"{stem}.{language}"), pairs[language])
        for name, (stem, pairs) in stems.items()
        if language in pairs
    ]


def held_out_parts(language: str) -> dict[str, Part]:
    stems = {
        "valid": ("newstest2013", "newstest2013", 3000),
        "test": ("newstest2014", f"newstest2014-{language}en", 3003),
    }
    return {
        split: Part(name, (f"{stem}-src.en.sgm", f"{stem}-ref.{language}.sgm"), pairs)
        for split, (name, stem, pairs) in stems.items()
    }


def downloads(language: str) -> list[Download]:
    return [ARCHIVES[part.name] for part in (*training_parts(language), *held_out_parts(language).values())]


class Folder:
    """A folder that holds the archives, what was extracted from them, or Hugging Face's Parquet files."""

    def __init__(self, path: Path, language: str, trusted: bool = False) -> None:
        """`trusted` says that its archives have just passed their checksums."""
        if not path.is_dir():
            raise UserError(f"{path} is not a folder: give --from the folder that holds WMT14's files")
        self.path, self.language, self.trusted = path, language, trusted
        self._files: dict[str, list[Path]] = defaultdict(list)  # by name; the shallowest first
        for depth in range(1 if trusted else DEEPEST + 1):
            for file in sorted(filter(Path.is_file, path.glob("*/" * depth + "*.*"))):
                self._files[re.sub(r"\.(tar\.gz|tgz|tar|gz)$", "", file.name)].append(file)

    def training(self) -> Mapping[Part, Source]:
        parts = training_parts(self.language)
        found = {part: source for part in parts if (source := next(self._sources(part), None))}
        if len(found) < len(parts) and (parquet := self._parquet("train")):
            return {self._all_in_one(parquet): parquet}
        if not found:
            raise self._absent(f"training text for en-{self.language}", parts[0], "train")
        if missing := [part.name for part in parts if part not in found]:
            log.warning(
                f"{self.path} lacks {' and '.join(missing)}, so this is only a part of the paper's data"
            )
        for part, source in found.items():
            self._compare_with_published(part, source)
        return found

    def held_out(self, split: str) -> list[Pair]:
        """Every pair of "valid" or "test", with English first."""
        part = held_out_parts(self.language)[split]
        candidates: list[Source] = [*self._sources(part)]
        if not candidates and (parquet := self._parquet({"valid": "validation", "test": "test"}[split])):
            candidates = [parquet]
        if not candidates:
            raise self._absent(part.name, part, split)
        source, pairs = max(
            ((source, list(source.pairs())) for source in candidates), key=lambda read: len(read[1])
        )
        if split == "test" and len(pairs) == FILTERED_TEST_PAIRS:
            raise UserError(
                f"{source.paths[0]} is the filtered test set of {len(pairs):,} lines, and the paper's has "
                f"{part.pairs:,}: put {ARCHIVES[part.name].url} into {self.path}"
            )
        if not pairs:
            raise UserError(f"{source} holds no pairs: fetch or copy it again")
        self._compare_with_published(part, source)
        part.check_count(len(pairs))
        return [(clean(english), clean(other)) for english, other in pairs]

    def _sources(self, part: Part) -> Iterator[TwoTexts]:
        """An archive comes first: an extraction may have been cut short."""
        for archive in self._files[ARCHIVES[part.name].name.rpartition(".")[0]]:
            yield TwoTexts(*(Text(archive, name) for name in part.files))
            return
        english, other = (self._files[name] for name in part.files)
        together = [(first, second) for first in english for second in other if first.parent == second.parent]
        if (english or other) and not together:
            present, absent = (english[0], part.files[1]) if english else (other[0], part.files[0])
            raise UserError(f"there is no {absent} beside {present}: put both sides into one folder")
        for first, second in together:
            yield TwoTexts(Text(first), Text(second))

    def _parquet(self, split: str) -> ParquetFiles | None:
        languages = "en", self.language
        folders: dict[Path, list[Path]] = defaultdict(list)
        for name in sorted(self._files):
            if re.fullmatch(rf"{split}-\d+-of-\d+\.parquet", name):
                for path in self._files[name]:
                    folders[path.parent].append(path)
        for folder, paths in folders.items():
            for_another_pair = (
                re.fullmatch("[a-z]{2}-en", folder.name) and folder.name != f"{self.language}-en"
            )
            if not for_another_pair and all(parquet_languages(path) >= set(languages) for path in paths):
                return ParquetFiles(paths, languages)
        return None

    def _all_in_one(self, parquet: ParquetFiles) -> Part:
        expected = int(parquet.paths[0].stem.rpartition("-")[2])
        if len(parquet.paths) < expected:
            log.warning(
                f"{parquet.paths[0].parent} has {len(parquet.paths)} of the {expected} training files, "
                "so this is only a part of the paper's data"
            )
        # They leave out the pairs with an empty side.
        return Part("the training set", ("", ""), {"de": 4_508_785, "fr": 40_836_715}[self.language])

    def _compare_with_published(self, part: Part, source: Source) -> None:
        if not self.trusted:
            ARCHIVES[part.name].compare(source.paths[0])

    def _absent(self, what: str, part: Part, split: str) -> UserError:
        return UserError(
            f"there is no {what} in {self.path}: it needs {ARCHIVES[part.name].name}, or {part.files[0]} and "
            f"{part.files[1]}, or {self.language}-en/{split}*.parquet. Without --from, all is downloaded"
        )
