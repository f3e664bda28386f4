"""The treebanks that `prepare` knows by name."""

import hashlib
import logging
import re
import tarfile
import tomllib
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from minitransformer.data import Corpus, Vocabulary
from minitransformer.data.download import Download, cache_folder, fetch
from minitransformer.data.text import checked_lines, decoded
from minitransformer.parsing.prepare import prepare, prepare_trees
from minitransformer.parsing.reading import trees_in_lines
from minitransformer.parsing.trees import Tree
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)

CRAFT_URL = "https://raw.githubusercontent.com/UCDenver-ccp/CRAFT/2abe82b8bb8089448b84937d5f61d8c218011322/structural-annotation/treebank/penn"
ARTICLES = tomllib.loads(Path(__file__).with_name("craft_articles.toml").read_text(encoding="utf-8"))
MAX_ARTICLE_BYTES = 20_000_000  # the largest has under 1 MB
_ARCHIVE = r"(?i)craft.*\.(zip|tar|tgz|tar\.gz)"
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
    files = sorted(place.rglob("*")) if place.is_dir() else []
    found = {path.stem: path.read_bytes() for path in files if _is_article(path.name)}
    archives = [path for path in files if re.fullmatch(_ARCHIVE, path.name)] if place.is_dir() else [place]
    if archives and not found:
        found = _in_archive(archives[0])
    if missing := [article for article in ARTICLES if article not in found]:
        raise UserError(
            f"{place} lacks {len(missing)} of CRAFT's {len(ARTICLES)} articles, such as {missing[0]}.tree: "
            "give --from the folder that holds them all, or use `prepare trees` for a part"
        )
    changed = [name for name in ARTICLES if hashlib.sha256(found[name]).hexdigest() != ARTICLES[name][1]]
    if changed:
        log.warning(
            f"{len(changed)} of the files, such as {changed[0]}.tree, are not those of CRAFT 5.0.2, "
            "so scores may not compare with published ones"
        )
    return found


def _is_article(name: str, size: int = 0) -> bool:
    return Path(name).suffix == ".tree" and Path(name).stem in ARTICLES and size <= MAX_ARTICLE_BYTES


def _in_archive(path: Path) -> dict[str, bytes]:
    """The articles in a .zip or a .tar, read into memory. Nothing is extracted to disk."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                names = [one.filename for one in zipped.filelist if _is_article(one.filename, one.file_size)]
                return {Path(name).stem: zipped.read(name) for name in names}
        with tarfile.open(path) as tar:
            members = (one for one in tar if one.isfile() and _is_article(one.name, one.size))
            return {Path(one.name).stem: file.read() for one in members if (file := tar.extractfile(one))}
    except (EOFError, OSError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error):
        advice = "fetch it again, or give --from a folder"
        raise UserError(f"{path} is not a whole .tar.gz or .zip: {advice}") from None


def prepare_wsj(
    out: PathLike,
    folder: PathLike,
    *,
    vocabulary: int | Vocabulary | None = None,
    notation: str | None = None,
) -> Corpus:
    """The paper's split of your copy of the Penn Treebank, by default in its notation and vocabulary size."""
    sections: dict[int, dict[str, Path]] = defaultdict(dict)  # by article, so that a second copy is ignored
    for path in sorted(Path(folder).rglob("*")):
        if match := re.fullmatch(r"(?i)wsj_(\d\d)(\d\d)\.mrg(\.gz)?", path.name):
            sections[int(match[1])].setdefault(match[2], path)

    def files(section: int) -> list[Path]:
        if section not in sections:
            raise UserError(
                f"{folder} has no files of section {section}, such as wsj_{section:02}01.mrg: give --from "
                "the folder parsed/mrg/wsj of the Penn Treebank (LDC99T42), or use the free `prepare craft`"
            )
        return [path for _, path in sorted(sections[section].items())]

    train = [path for section in range(2, 22) for path in files(section)]
    valid, test = files(22), files(23)
    if not isinstance(vocabulary, Vocabulary):
        vocabulary, notation = WSJ_VOCAB_SIZE if vocabulary is None else vocabulary, notation or "paper"
    return prepare_trees(out, train, valid, test, vocabulary=vocabulary, notation=notation, name="wsj")
