"""Which columns hold the source and the target. A header's names decide, or else plain evidence."""

import re
from collections.abc import Sequence

from minitransformer.data import languages
from minitransformer.data.text import clean


def name_of(label: str) -> str:
    """Alike for `en`, `eng` and `English`."""
    return languages.language_of(label) or clean(label).lower()


def find(header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The column of each wanted name, or none if one is missing. `en` finds `en-GB`."""
    names = list(map(name_of, header))
    for key in (str, languages.base):
        found = [[n for n, name in enumerate(names) if key(name) == key(one)] for one in wanted]
        if all(len(columns) == 1 for columns in found) and found[0] != found[1]:
            return [columns[0] for columns in found]
    return []


def is_header(first: list[str], body: list[list[str]]) -> bool | None:
    """It names two languages or roles, or has a word above a column of numbers. None if it is unclear."""
    named = [first[column].strip() for column in _named(first, body)]
    counted = (
        cell for cell, *below in zip(first, *body, strict=True) if below and all(map(_is_count, below))
    )
    if len(set(map(name_of, named))) > 1 or (len(first) > 2 and any(map(_has_letters, counted))):
        return True
    is_plain_name = (
        len(named) == 1 and re.fullmatch(r"\w{4,}|eng?", named[0]) and languages.language_of(named[0])
    )
    return None if is_plain_name and not re.search(r"[.!?]", "".join(first)) else False


def candidates(header: list[str] | None, body: list[list[str]]) -> list[int]:
    """The columns that may be meant, source first. Unless they are two, the user has to choose."""
    texts = [n for n, column in enumerate(zip(*body, strict=True)) if any(map(_has_letters, column))]
    texts = [n for n in texts if not all("CC-BY" in row[n] for row in body)]  # Tatoeba's credits
    if header:
        named = _named(header, body)
        tongues = [n for n in named if languages.language_of(header[n])]
        sources, targets = (
            [n for n in named if role & set(languages.words_of(header[n]))]
            for role in (languages.SOURCE_WORDS, languages.TARGET_WORDS)
        )
        texts = next((one for one in (tongues, sources + targets, named) if len(one) > 1), texts)
        texts.sort(key=lambda n: (n in targets) - (n in sources))
    return texts if len(texts) > 1 else [0, 1]


def _named(first: list[str], body: list[list[str]]) -> list[int]:
    """The columns of text whose first cell is a language or a role. `id` above doc7_a is not Indonesian."""

    def is_named(label: str, *cells: str) -> bool:
        codes = [cell for cell in cells if not _has_letters(cell) or re.fullmatch(r"\s*[!-~]+\s*", cell)]
        if sum(bool(re.search(r"\d", cell)) for cell in codes) > len(cells) / 2:
            return False
        if tag := languages.language_of(label):
            is_word = len(label.strip()) == 3 and label.istitle()  # such as Yes
            return languages.is_common(tag) or (len(codes) <= len(cells) / 2 and not is_word)
        return set() < set(languages.words_of(label)) <= languages.LABEL_WORDS

    return [n for n, column in enumerate(zip(first, *body, strict=True)) if is_named(*column)]


def _has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def _is_count(cell: str) -> bool:
    return cell.strip().isdigit()
