"""Languages, from their codes and names. They are kept as BCP 47 tags, such as sw or pt-BR."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

Languages = tuple[str, str]  # of the source and the target

TABLE_FILE = Path(__file__).with_name("languages.tsv")

# What headers and the names of files say beside a language, or in its place.
SOURCE_WORDS, TARGET_WORDS = {"source", "src", "input", "original"}, {"target", "tgt", "trg", "dst", "output"}
_TEXT_WORDS = {"text", "string", "segment", "sentence", "sent", "phrase", "word"}
_TRANSLATION_WORDS = {"translation", "translated", "reference", "ref", "language", "lang"}
LABEL_WORDS = SOURCE_WORDS | TARGET_WORDS | _TEXT_WORDS | _TRANSLATION_WORDS


class Language(NamedTuple):
    """A row of the table. Its first lines describe the columns."""

    tag: str
    codes: str
    script: str
    english_name: str
    names: str


@functools.cache
def _table() -> tuple[dict[str, Language], dict[str, Language]]:
    """The rows by each of their codes, and by each of their names. The keys are in lower case."""
    lines = TABLE_FILE.read_text("utf-8").splitlines()
    rows = [Language(*line.split("\t")) for line in lines if not line.startswith("#")]
    by_code = {code: row for row in rows for code in (row.tag.lower(), *row.codes.split())}
    return by_code, {name: row for row in rows for name in row.names.split("|")}


def words_of(label: str) -> list[str]:
    """The words of a label such as `source_text`, `TargetText` or `translation.de`."""
    words = re.findall(r"[^\s\d_/()\[\]:.-]+", re.sub(r"(?<=[a-z]{4})(?=[A-Z])", " ", label).lower())
    if re.search(r"[,!?]|\.(\s|$)", label):
        return []  # a sentence
    return [word.removesuffix("s") if word.removesuffix("s") in LABEL_WORDS else word for word in words]


def language_of(label: str) -> str | None:
    """The language of `en`, `swa`, `eng_Latn`, `Deutsch` or `english_text`. None for a sentence."""
    words = [word for word in words_of(label) if word not in LABEL_WORDS]
    if not 0 < len(words) <= 3:
        return None
    if (len(words) == 1 or " " not in label.strip()) and (tag := _standard_tag(words)):
        return tag
    # The longest known name that it starts with, so that "Deutscher Text" and "English version" count too.
    by_name, name = _table()[1], " ".join(words).casefold().replace("’", "'")
    starts = [name, *(name[:end] for end in range(len(name) - 1, 3, -1))]
    return next((by_name[start].tag for start in starts if start in by_name), None)


def _standard_tag(words: list[str]) -> str | None:
    """A language's code with any script or region, in its shortest form: eng_Latn is en, por_br is pt-BR."""
    by_code, tag = _table()[0], ""
    for code in (words[0], *(f"-{word}" for word in words[1:])):
        if row := by_code.get(tag.lower() + code) or by_code.get(code):
            tag = tag + row.tag if row.tag.startswith("-") else row.tag
        elif not re.fullmatch(r"-[a-z]{3}", code):  # a short note, as in en_tok, is passed over
            return None
    return tag if re.fullmatch(r"[a-z]+(-[A-Z][a-z]+)?(-[A-Z]+)?(-[a-z]+)?", tag) else None


def language_name(tag: str) -> str:
    """In English, and without the region: pt-BR is Portuguese. An unknown tag is returned as it is."""
    row = _table()[0].get(base(tag))
    return row.english_name if row else tag


def three_letter_code(code: str) -> str:
    """ISO 639-3's code for a two-letter one. Any other is returned as it is."""
    row = _table()[0].get(code) if len(code) == 2 else None
    return next(other for other in (row.tag, *row.codes.split()) if len(other) == 3) if row else code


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
    by_code, (language, *subtags) = _table()[0], tag.lower().split("-")
    # A script that the tag names comes first, then the usual one in its region, then the language's own.
    keys = *(f"-{subtag}" for subtag in subtags), tag.lower(), language
    scripts = [by_code[key].script for key in keys if key in by_code]
    return f"{language}-{next(filter(None, scripts), '')}"
