"""Which columns hold the source and the target. A header's names decide, or else the cells' contents."""

import re
from collections.abc import Sequence

from minitransformer.data import languages
from minitransformer.data.text import clean

_CODE = re.compile(r"\s*[!-~]+\s*")  # one word of ASCII


def name_of(label: str) -> str:
    """A column's name in a standard form, which is the same for `en`, `eng` and `English`."""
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
    """A header names two languages or roles, or has a word above a column of ids. None means unclear."""
    named = [first[column].strip() for column in _named(first, body)]
    labels = [label for label, *cells in zip(first, *body, strict=True) if _are_ids(cells)]
    above_ids = any(label.strip() and not re.search(r"\d", label) for label in labels)
    if len(set(map(name_of, named))) > 1 or (above_ids and (named or len(first) > 2)):
        return True
    is_name = (
        len(named) == 1 and re.fullmatch(r"\w{4,}|eng?|ENG?", named[0]) and languages.language_of(named[0])
    )
    return None if is_name and not re.search(r"[.!?]", "".join(first)) else False


def candidates(header: list[str] | None, body: list[list[str]]) -> list[int]:
    """The columns that may be meant, source first. Unless they are two, the user has to choose."""
    columns = list(zip(*body, strict=True))
    texts = [n for n, cells in enumerate(columns) if any(map(str.isalpha, "".join(cells)))]
    # Passed over: Tatoeba's credits, and a note such as the name of the corpus.
    texts = [n for n in texts if not all("CC-BY" in cell for cell in columns[n])]
    texts = [n for n in texts if len(set(columns[n])) > 1 or len(body) < 3 or len(texts) < 3]
    if not header:
        is_plain = len(columns) == 2 and _are_ids(columns[0]) == _are_ids(columns[1])
        return [0, 1] if is_plain else texts if len(columns) > 2 else []
    named = [n for n in _named(header, body) if n in texts or len(header) == 2]
    tongues = [n for n in named if languages.language_of(header[n])]
    sources, targets = (
        [n for n in named if role & set(languages.words_of(header[n]))]
        for role in (languages.SOURCE_WORDS, languages.TARGET_WORDS)
    )
    if len(tongues) > 1:
        found = tongues
    elif sources and targets and not tongues:
        found = sources + targets
    else:
        found = [n for n in texts if not _are_ids(columns[n])] if tongues or len(header) > 2 else [0, 1]
    return sorted(found, key=lambda n: (n in targets) - (n in sources))


def _named(first: list[str], body: list[list[str]]) -> list[int]:
    """The columns whose first cell is a language or a role. `id` above doc7_a is not Indonesian."""

    def is_named(label: str, *cells: str) -> bool:
        if not (tag := languages.language_of(label)):
            return set() < set(languages.words_of(label)) <= languages.LABEL_WORDS
        holds_text = sum(bool(cell.strip()) and not _CODE.fullmatch(cell) for cell in cells) >= len(cells) / 2
        is_word = len(label.strip()) == 3 and label.istitle()  # such as Yes
        is_common = languages.is_common(tag) and label.strip().lower() not in ("id", "no")
        return not _are_ids(cells) and (is_common or (holds_text and not is_word))

    return [n for n, column in enumerate(zip(first, *body, strict=True)) if is_named(*column)]


def _are_ids(cells: Sequence[str]) -> bool:
    return sum(bool(_CODE.fullmatch(cell) and re.search(r"\d", cell)) for cell in cells) > len(cells) / 2
