"""Sentence pairs from a table: tab-separated text, or CSV as spreadsheets write it."""

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from minitransformer.data.text import MAX_LINE_BYTES, clean, read_lines
from minitransformer.errors import UserError
from minitransformer.storage import PathLike

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]  # the line's number, and its cells

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 20_000, 4_000_000  # the layout is judged from the start of the file
_SOURCE_WORDS, _TARGET_WORDS = {"source", "src", "input", "original"}, {"target", "tgt", "trg", "output"}
_HEADER_WORDS = {*_SOURCE_WORDS, *_TARGET_WORDS} | set(
    """text sentence sentences word words phrase phrases translation translated reference ref lang language
    en eng english englisch de deu ger german deutsch fr fra fre french français es spa spanish español
    it ita italian pt por portuguese nl nld dutch ru rus russian zh zho cmn chinese ja jpn japanese
    ko kor korean hi hin hindi ar ara arabic cs ces czech pl pol polish tr tur turkish sv swe swedish
    uk ukr ukrainian vi vie vietnamese ro ron romanian fi fin finnish us gb""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class TableFormat:
    """Whatever is None is worked out from the file."""

    delimiter: str | None = None
    columns: tuple[int, int] | None = None  # of the source and the target, counted from 1
    header: bool | None = None


def read_table(
    path: PathLike, encoding: str | None, given: TableFormat, dropped: Counter[str]
) -> Iterator[tuple[str, str]]:
    """The pairs in a table. Rows that do not fit it are counted in `dropped`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = read_lines(path, encoding)
    sample = _take_sample(lines)
    delimiter = given.delimiter
    if sample and (hint := re.fullmatch(r'"?sep=(.)"?', sample[0])):  # Excel's own way to say it
        delimiter, sample[0] = delimiter or hint[1], ""
    if not any(map(clean, sample)):
        raise UserError(f"{path} is empty: give a table with a sentence and its translation on each line")
    delimiter = delimiter or _find_delimiter(sample, path)
    quoted = delimiter != "\t" or _tabs_are_quoted(sample)

    rows = _rows(itertools.chain(sample, lines), delimiter, quoted, path)
    first_rows = list(itertools.islice(rows, 1000))
    width = _usual_width(first_rows)
    if width < 2:
        raise UserError(f"{path} has only one column between {delimiter!r}: check --delimiter")
    regular = [cells for _, cells in first_rows if len(cells) == width]
    spaced = delimiter != "\t" and any(f"{delimiter} " in line and '"' not in line for line in sample)
    source, target = _find_columns(regular, given.columns, spaced, path)
    has_header = given.header
    if has_header is None:
        has_header = _is_header(regular, source, target)
    if has_header and not given.columns and _words(regular[0][source]) & _TARGET_WORDS:
        source, target = target, source

    misfits = 0
    for number, cells in itertools.chain(first_rows, rows):
        if len(cells) > width and delimiter != "\t" and any(map(clean, cells[width:])):
            raise UserError(
                f"{path}, line {number} has {len(cells)} cells where most have {width}: "
                f"put quotes around cells that hold {delimiter!r}, or save the table with tabs"
            )
        # Of a row with extra cells, nobody can say which of its tabs was part of a sentence.
        if len(cells) <= max(source, target) or (any(map(clean, cells[width:])) and not given.columns):
            dropped["wrong number of columns"] += 1
            if (misfits := misfits + 1) <= 3:
                log.warning(f"{path}, line {number} is left out: it has {len(cells)} cells, not {width}")
        elif has_header and clean(cells[source]) and clean(cells[target]):
            has_header = False
            log.info(f"{path}, line {number} is taken as a header (--no-header keeps it as a pair)")
        else:
            yield cells[source], cells[target]


def _take_sample(lines: Iterator[str]) -> list[str]:
    sample, characters = [], 0
    for line in itertools.islice(lines, _SAMPLE_LINES):
        sample.append(line)
        if (characters := characters + len(line)) > _SAMPLE_CHARACTERS:
            break
    return sample


def _rows(lines: Iterable[str], delimiter: str, quoted: bool, path: PathLike) -> Iterator[Row]:
    """The rows that are not blank."""
    if not quoted:
        rows = enumerate((line.split(delimiter) for line in lines), start=1)
        yield from (row for row in rows if any(map(clean, row[1])))
        return
    # csv takes a bare CR for the end of a row. Here it is a space.
    ended = (line.replace("\r", " ").rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            if any(map(clean, cells)):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number} has a stray quotation mark ({error}): "
            "write it twice inside a quoted cell, or save the table with tabs"
        ) from None


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows)
    return max(widths, key=lambda width: (width > 1, widths[width], -width), default=0)


def _find_delimiter(sample: list[str], path: PathLike) -> str:
    filled = [line for line in sample if clean(line)]
    if sum("\t" in line for line in filled) >= len(filled) / 2:
        return "\t"
    fit: dict[str, float] = {}  # the share of rows that have the usual width
    for delimiter in ",;|":
        try:
            rows = list(itertools.islice(_rows(sample, delimiter, True, path), 1000))
        except UserError:
            continue
        rows = list(itertools.dropwhile(lambda row: len(row[1]) == 1, rows[:3])) + rows[3:]  # a title
        if (width := _usual_width(rows)) > 1:
            fit[delimiter] = sum(len(cells) == width for _, cells in rows) / len(rows)
    best = [delimiter for delimiter in fit if fit[delimiter] == max(fit.values()) > 0.9]
    if len(best) == 1:
        return best[0]
    if best:
        raise UserError(f"{path} could be split at {best[0]!r} or at {best[1]!r}: say which with --delimiter")
    raise UserError(
        f"{path} is not a regular table: no tab, comma or semicolon gives its rows the same number of "
        "columns. Give two files (SRC TGT), quote the cells that hold the delimiter, or use --delimiter"
    )


def _tabs_are_quoted(sample: list[str]) -> bool:
    """Are the quotation marks a CSV writer's, or the sentences' own? Only a consistent writer counts."""
    text = "\n".join(sample)
    tabs = {line.count("\t") for line in sample if clean(line)}
    inside = r'[^"\t\n]' if len(tabs) == 1 else r'[^"]'  # in a regular table, no cell hides a tab or a break
    quoted_cell = re.compile(rf'(?:^|(?<=\t))"((?:{inside}|"")*+)"(?=\t|$)', re.MULTILINE)
    quoted, bare = quoted_cell.findall(text), quoted_cell.sub("", text)
    if not quoted or '"' in bare:
        return False
    if not any(character.isalpha() for character in bare.partition("\n")[2] or bare):
        return True  # every cell of text is quoted
    reasons = set('"\t\n') | (set(",;") - set(bare))
    return all(reasons & set(cell) for cell in quoted)


def _find_columns(
    rows: list[list[str]], given: tuple[int, int] | None, spaced: bool, path: PathLike
) -> tuple[int, int]:
    """The first two columns that hold text. Row numbers and empty columns are passed over.

    `spaced` says that a space follows some delimiter, as it would inside a sentence.
    """
    width = len(rows[0])
    if given:
        if not all(1 <= column <= width for column in given) or given[0] == given[1]:
            raise UserError(f"{path} has {width} columns: --columns takes two of the numbers 1 to {width}")
        return given[0] - 1, given[1] - 1
    body = rows[1:] or rows
    texts = [column for column in range(width) if any(_words(row[column]) for row in body)]
    if len(texts) < 2:
        return 0, 1
    if len(texts) > 2 and not all("CC-BY" in row[texts[2]] for row in body):  # Tatoeba's credits
        if spaced:
            raise UserError(
                f"{path} seems to have {width} columns, but some delimiters may belong to its sentences: "
                "put quotes around the cells, or choose two columns with --columns"
            )
        log.warning(
            f"{path} has {len(texts)} columns of text. Taking {texts[0] + 1} and {texts[1] + 1}, as in "
            f"{body[0][texts[0]][:40]!r} -> {body[0][texts[1]][:40]!r}. --columns chooses others"
        )
    return texts[0], texts[1]


def _is_header(rows: list[list[str]], source: int, target: int) -> bool:
    """The first full row names languages or roles, or has a word above a column of numbers."""
    first, *body = [row for row in rows if clean(row[source]) and clean(row[target])] or rows
    names = first[source], first[target]
    if all(
        _words(name) and _words(name) <= _HEADER_WORDS and name.strip()[-1] not in ".!?" for name in names
    ):
        return True
    return bool(body) and any(
        _words(cell) and all(row[column].strip().isdigit() for row in body)
        for column, cell in enumerate(first)
        if column not in (source, target)
    )


def _words(cell: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", clean(cell).lower()))
