"""Languages, from their codes and names. They are kept as BCP 47 tags, such as sw or pt-BR."""

import re
from pathlib import Path

from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

Languages = tuple[str, str]  # of the source and the target

# What headers and the names of files say beside a language, or in its place.
SOURCE_WORDS, TARGET_WORDS = {"source", "src", "input", "original"}, {"target", "tgt", "trg", "dst", "output"}
_TEXT_WORDS = {"text", "string", "segment", "sentence", "sent", "phrase", "word"}
_TRANSLATION_WORDS = {"translation", "translated", "reference", "ref", "language", "lang"}
LABEL_WORDS = SOURCE_WORDS | TARGET_WORDS | _TEXT_WORDS | _TRANSLATION_WORDS


def words_of(label: str) -> list[str]:
    """Those of a label such as `source_text`, `TargetText` or `translation.de`."""
    words = re.findall(r"[^\s\d_/()\[\]:.-]+", re.sub(r"(?<=[a-z]{4})(?=[A-Z])", " ", label).lower())
    if re.search(r"[,!?]|\.(\s|$)", label):
        return []  # a sentence
    return [word.removesuffix("s") if word.removesuffix("s") in LABEL_WORDS else word for word in words]


def language_of(label: str) -> str | None:
    """The language of `en`, `swa`, `eng_Latn`, `Deutsch` or `english_text`. None for a sentence."""
    import langcodes  # late, since only preparing needs it

    words = [word for word in words_of(label) if word not in LABEL_WORDS]
    if not 0 < len(words) <= 3:
        return None
    if (len(words) == 1 or " " not in label.strip()) and langcodes.tag_is_valid(tag := "-".join(words)):
        return langcodes.standardize_tag(tag, macro=True)
    try:
        return langcodes.standardize_tag(langcodes.find(" ".join(words)), macro=True)
    except LookupError:
        return None


def base(tag: str) -> str:
    return tag.partition("-")[0]


def is_common(tag: str) -> bool:
    """Nearly any three letters are the code of some language, as `yes` and `url` are. Few have two."""
    return len(base(tag)) == 2 or tag == "fil"


def languages_of_pair(pair: str) -> Languages:
    source, _, target = (side and language_of(side) for side in pair.partition("-"))
    if not (source and target):
        raise UserError(f"--pair takes two languages, as in en-de or en-pt_BR, not {pair!r}")
    return source, target


def languages_of_files(first: PathLike, second: PathLike) -> Languages | None:
    """Where their names differ only in a language, as train.en and train.de do."""
    ours, theirs = (re.split(r"[._-]", Path(path).name) for path in (first, second))
    differing = [words for words in zip(ours, theirs, strict=False) if words[0] != words[1]]
    source, target = map(language_of, differing[0]) if len(differing) == 1 else (None, None)
    return (source, target) if source and target and (is_common(source) or is_common(target)) else None


def language_and_script(tag: str) -> str:
    """Alike for en-US and en-GB, but not for zh-CN and zh-TW."""
    import langcodes

    return f"{base(tag)}-{langcodes.get(tag).maximize().script}"
