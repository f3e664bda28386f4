"""The treebanks that `prepare` knows by name."""

import hashlib
import logging
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from io import BytesIO
from pathlib import Path, PurePosixPath

from minitransformer.data import Corpus, Vocabulary
from minitransformer.data.download import Download, cache_folder, fetch
from minitransformer.data.text import checked_lines, decoded
from minitransformer.parsing.craft_articles import ARTICLES
from minitransformer.parsing.prepare import prepare, prepare_trees
from minitransformer.parsing.reading import trees_in_lines
from minitransformer.parsing.trees import Tree
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)

CRAFT_URL = "https://raw.githubusercontent.com/UCDenver-ccp/CRAFT/2abe82b8bb8089448b84937d5f61d8c218011322/structural-annotation/treebank/penn"
MAX_ARTICLE_BYTES = 20_000_000  # the largest has under 1 MB
_ARCHIVE = r"(?i)craft.*\.(zip|tar|tgz|tar\.gz)"
WSJ_SECTIONS = {"train": range(2, 22), "valid": [22], "test": [23]}
WSJ_VOCAB_SIZE = 16_000


def prepare_craft(
    out: PathLike,
    *,
    folder: PathLike | None = None,
    vocabulary: int | Vocabulary | None = None,
    notation: str | None = None,
) -> Corpus:
    """97 biomedical articles. They come from `folder` (or an archive) if given, or else by download."""
    found = {} if folder is None else _local_articles(Path(folder))

    def trees(split: str) -> Iterator[Tree]:
        for article, (its_split, sha256) in ARTICLES.items():
            if its_split == split:
                published = Download(f"{CRAFT_URL}/{article}.tree", f"sha256:{sha256}")
                content = found[article] if found else fetch(published, cache_folder("craft")).read_bytes()
                text = decoded(BytesIO(content), published.name)
                yield from trees_in_lines(checked_lines(text, published.name), published.name)

    splits = {split: trees(split) for split in ("train", "valid", "test")}
    return prepare(out, "craft", splits, vocabulary, notation)


def _local_articles(place: Path) -> dict[str, bytes]:
    if not place.exists():
        raise UserError(f"there is no {place}: give --from the folder of CRAFT's .tree files, or an archive")
    if place.is_dir():
        found = {
            path.stem: path.read_bytes() for path in sorted(place.rglob("*.tree")) if path.stem in ARTICLES
        }
        archives = (path for path in sorted(place.rglob("*")) if re.fullmatch(_ARCHIVE, path.name))
        if not found and (archive := next(archives, None)):
            found = _in_archive(archive)
    else:
        found = _in_archive(place)
    if missing := [article for article in ARTICLES if article not in found]:
        raise UserError(
            f"{place} lacks {len(missing)} of CRAFT's {len(ARTICLES)} articles, such as {missing[0]}.tree: "
            "give --from the folder that holds them all, or use `prepare trees` for a part"
        )
    changed = [
        name for name, (_, sha256) in ARTICLES.items() if hashlib.sha256(found[name]).hexdigest() != sha256
    ]
    if changed:
        log.warning(
            f"{len(changed)} of the files, such as {changed[0]}.tree, are not those of CRAFT 5.0.2, "
            "so scores may not compare with published ones"
        )
    return found


def _in_archive(path: Path) -> dict[str, bytes]:
    """Read into memory: nothing is extracted."""

    def article(name: str, size: int) -> str:
        member = PurePosixPath(name)
        wanted = member.suffix == ".tree" and member.stem in ARTICLES and size <= MAX_ARTICLE_BYTES
        return member.stem if wanted else ""

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                named = ((article(member.filename, member.file_size), member) for member in zipped.infolist())
                return {name: zipped.read(member) for name, member in named if name}
        with tarfile.open(path) as tar:
            members = ((article(member.name, member.size), member) for member in tar if member.isfile())
            return {
                name: file.read() for name, member in members if name and (file := tar.extractfile(member))
            }
    except (EOFError, OSError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error):
        raise UserError(
            f"{path} is not a whole .tar.gz or .zip: fetch it again, or give --from a folder"
        ) from None


def prepare_wsj(
    out: PathLike,
    folder: PathLike,
    *,
    vocabulary: int | Vocabulary | None = None,
    notation: str | None = None,
) -> Corpus:
    """The paper's split of your copy of the Penn Treebank, by default in its notation and vocabulary size."""
    sections = _wsj_sections(Path(folder).rglob("*"))
    if missing := [
        number for numbers in WSJ_SECTIONS.values() for number in numbers if number not in sections
    ]:
        raise UserError(
            f"{folder} has no files of section {missing[0]}, such as wsj_{missing[0]:02}01.mrg: give --from "
            "the folder parsed/mrg/wsj of the Penn Treebank (LDC99T42), or use the free `prepare craft`"
        )
    train, valid, test = (
        [path for number in numbers for _, path in sorted(sections[number].items())]
        for numbers in WSJ_SECTIONS.values()
    )
    if not isinstance(vocabulary, Vocabulary):
        vocabulary, notation = WSJ_VOCAB_SIZE if vocabulary is None else vocabulary, notation or "paper"
    return prepare_trees(out, train, valid, test, vocabulary=vocabulary, notation=notation, name="wsj")


def _wsj_sections(paths: Iterable[Path]) -> dict[int, dict[str, Path]]:
    """{section: {article: file}}. An article counts once, even if the folder has two copies."""
    sections: dict[int, dict[str, Path]] = {}
    for path in sorted(paths):
        if match := re.fullmatch(r"(?i)wsj_(\d\d)(\d\d)\.mrg(\.gz)?", path.name):
            sections.setdefault(int(match[1]), {}).setdefault(match[2], path)
    return sections
