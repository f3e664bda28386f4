"""The corpora that `prepare` knows by name."""

from collections import Counter
from pathlib import Path

from minitransformer.data import toy
from minitransformer.data.corpus import Corpus
from minitransformer.data.download import Download, cache_folder, fetch
from minitransformer.data.languages import languages_of_pair, three_letter_code
from minitransformer.data.pairs import PairReader, TableFormat, announced
from minitransformer.data.prepare import Preparation
from minitransformer.data.vocabulary import Vocabulary
from minitransformer.data.wmt14 import Wmt14
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

MULTI30K_URL = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
MULTI30K_SPLITS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
MULTI30K_SHA256 = {
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
}

TATOEBA_URL = "https://www.manythings.org/anki"


def prepare_named(
    name: str,
    out: PathLike,
    *,
    pair: str = "en-de",
    folder: PathLike | None = None,
    vocabulary: int | Vocabulary | None = None,
) -> Corpus:
    """Prepare "toy", "multi30k", "tatoeba" or "wmt14", from `folder` if given, or else by download."""
    corpora = {"toy": _toy, "multi30k": _multi30k, "tatoeba": _tatoeba, "wmt14": Wmt14}
    if name not in corpora:
        raise UserError(f"there is no corpus {name!r}: choose from {', '.join(corpora)}")
    source, _, target = pair.lower().partition("-")
    if not (source.isalpha() and target.isalpha()) or source == target:
        raise UserError(f"--pair takes two different languages, as in en-de, not {pair!r}")
    return corpora[name](source, target, None if folder is None else Path(folder)).write(out, vocabulary)


def _toy(source: str, target: str, folder: Path | None) -> Preparation:
    if (source, target) != ("en", "de") or folder:
        raise UserError("the toy corpus is made here, from English to German: leave out --pair and --from")
    splits = {split: announced(pairs, split) for split, pairs in toy.splits().items()}
    preparation = Preparation("toy", (source, target), splits)
    preparation.vocab_size = toy.VOCAB_SIZE
    return preparation


def _multi30k(source: str, target: str, folder: Path | None) -> Preparation:
    if not {source, target} <= {"en", "de", "fr"}:
        raise UserError(f"multi30k has en, de and fr, not {source}-{target}: try --pair en-de")

    def file(name: str) -> Path:
        published = Download(f"{MULTI30K_URL}/{name}", f"sha256:{MULTI30K_SHA256[name]}")
        if folder is None:
            return fetch(published, cache_folder("multi30k"))
        path = _find(folder, "multi30k", name, name.removesuffix(".gz"))
        published.compare(path)
        return path

    reader = PairReader(None, TableFormat())
    splits = {
        split: reader.read([file(f"{stem}.{source}.gz"), file(f"{stem}.{target}.gz")], Counter())
        for split, stem in MULTI30K_SPLITS.items()
    }
    return Preparation("multi30k", (source, target), splits)


def _tatoeba(source: str, target: str, folder: Path | None) -> Preparation:
    # Its files are named by three-letter codes, and its Chinese is Mandarin.
    codes = ["cmn" if code == "zh" else three_letter_code(code) for code in (source, target)]
    other = codes[codes[0] == "eng"]
    if codes.count("eng") != 1 or len(other) != 3:
        raise UserError(
            f"tatoeba pairs English with another language, not {source}-{target}: "
            "try --pair en-de, or the language's three-letter code, as in en-isl"
        )
    name = f"{other}-eng.zip"
    if folder is None:  # the files are replaced regularly, so no checksum is published
        path = fetch(Download(f"{TATOEBA_URL}/{name}", None), cache_folder("tatoeba"))
    else:
        path = _find(folder, "tatoeba", name, f"{other}.txt")
    table = TableFormat("\t", (1, 2) if codes[0] == "eng" else (2, 1), header=False)
    dropped: Counter[str] = Counter()
    splits = {"train": PairReader(None, table).read([path], dropped)}
    languages = languages_of_pair(f"{source}-{target}")
    return Preparation("tatoeba", languages, splits, ["valid", "test"], {"train": dropped})


def _find(folder: Path, corpus: str, *names: str) -> Path:
    for path in (place / name for place in (folder, folder / corpus) for name in names):
        if path.is_file():
            return path
    raise UserError(f"there is no {' or '.join(names)} in {folder}: give --from the folder that holds it")
