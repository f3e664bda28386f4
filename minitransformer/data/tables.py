"""The rows of a table: tab-separated text, CSV as spreadsheets write it, or an aligner's `a ||| b`."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from minitransformer.data.text import MAX_BLANK_LINES, MAX_LINE_BYTES
from minitransformer.errors import UserError

Row = tuple[int, list[str]]  # the line's number, and its cells

MAX_COLUMNS = 1000
SAMPLE_ROWS = 1000  # the layout is judged from the start of the file


def table_rows(lines: Iterator[str], name: object, delimiter: str | None) -> tuple[Iterator[Row], str]:
    """The rows that are not blank, and the delimiter."""
    sample, characters = [], 0
    while characters < 4 * MAX_LINE_BYTES and (line := next(lines, None)) is not None:
        sample.append(line)
        characters += len(line) + 200
    if sample and (hint := re.fullmatch(r'"?sep=(.)"?', sample[0])):  # Excel's own way to say it
        delimiter, sample[0] = delimiter or hint[1], ""
    delimiter = delimiter or _find_delimiter(sample, name)
    quoted = delimiter != "|||" and (delimiter != "\t" or _tabs_are_quoted(sample))
    return _rows(itertools.chain(sample, lines), delimiter, quoted, name), delimiter


def usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows)
    return max(widths, key=lambda width: (width > 1, widths[width], -width), default=0)


def _rows(lines: Iterable[str], delimiter: str, quoted: bool, name: object) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    ended = (line.replace("\r", " ").rstrip(" ") + "\n" for line in lines)  # csv would end a row at a CR
    reader = csv.reader(ended, delimiter=delimiter[0], skipinitialspace=True, strict=True)
    number = filled = 1
    try:
        for cells in reader if quoted else (line.split(delimiter) for line in lines):
            if len(cells) > MAX_COLUMNS or number > filled + 1.1 * MAX_BLANK_LINES:
                raise UserError(
                    f"{name}, line {number} is past the limit of {MAX_COLUMNS:,} columns, or of "
                    f"{1.1 * MAX_BLANK_LINES:,.0f} empty rows: delete those that are not needed"
                )
            if "".join(cells).strip():
                yield (filled := number), cells
            number = (reader.line_num if quoted else number) + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {number} has a stray quotation mark ({error}): "
            "write it twice inside a quoted cell, or save the table with tabs"
        ) from None


def _find_delimiter(sample: list[str], name: object) -> str:
    filled = [line for line in sample if line.strip()]
    for delimiter, mark in {"|||": r"[^|]\|\|\|[^|]", "\t": "\t"}.items():
        if sum(bool(re.search(mark, line)) for line in filled) >= len(filled) / 2:
            return delimiter
    fit, faults = {}, []  # for each delimiter, the share of rows that have the usual width
    for delimiter in ",;|":
        try:
            rows = list(itertools.islice(_rows(sample, delimiter, True, name), SAMPLE_ROWS))
        except UserError as error:
            faults += [error] * (sum(delimiter in line for line in filled) > 0.9 * len(filled))
            continue
        rows = list(itertools.dropwhile(lambda row: len(row[1]) == 1, rows[:3])) + rows[3:]  # a title
        if (width := usual_width(rows)) > 1:
            fit[delimiter] = sum(len(cells) == width for _, cells in rows) / len(rows)
    best = [delimiter for delimiter in fit if fit[delimiter] == max(fit.values()) > 0.9]
    if len(best) > 1:
        raise UserError(f"{name} could be split at {best[0]!r} or at {best[1]!r}: say which with --delimiter")
    if best:
        return best[0]
    raise (
        faults[0]
        if faults
        else UserError(
            f"{name} is not a regular table: no tab, comma or semicolon gives its rows the same number of "
            "columns. Give two files (SRC TGT), quote the cells that hold the delimiter, or use --delimiter"
        )
    )


def _tabs_are_quoted(sample: list[str]) -> bool:
    """Are the quotation marks a CSV writer's, or the sentences' own? Only a consistent writer counts."""
    text = "\n".join(sample)
    tabs = {line.count("\t") for line in sample if line.strip()}
    inside = r'[^"\t\n]' if len(tabs) == 1 else r'[^"]'  # in a regular table, no cell hides a tab or a break
    quoted_cell = re.compile(rf'(?:^|(?<=\t))"((?:{inside}|"")*+)"(?=\t|$)', re.MULTILINE)
    quoted, bare = quoted_cell.findall(text), quoted_cell.sub("", text)
    if not quoted or '"' in bare:
        return False
    if not any(character.isalpha() for character in bare.partition("\n")[2] or bare):
        return True  # every cell of text is quoted
    reasons = set('"\t\n') | (set(",;") - set(bare))
    return all(reasons & set(cell) for cell in quoted)
