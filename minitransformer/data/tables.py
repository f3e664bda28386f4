"""The rows of a table: tab-separated text, CSV as spreadsheets write it, or an aligner's `a ||| b`."""

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from minitransformer.data.blocks import in_blocks
from minitransformer.data.text import MAX_BLANK_LINES, MAX_LINE_BYTES
from minitransformer.system.errors import UserError

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]  # the line's number, and its cells

MAX_COLUMNS = 1000
SAMPLE_ROWS = 1000  # the layout is judged from the start of the file
_MISFIT = "wrong number of columns"


def table_rows(
    lines: Iterator[str], name: object, delimiter: str | None, dropped: Counter[str], is_ragged: bool
) -> Iterator[Row]:
    """The rows, all of one width. Those that do not fit are counted, unless extra cells are expected."""
    sample = next(in_blocks(lines), [])
    if sample and (hint := re.fullmatch(r'"?sep=(.)"?', sample[0])):  # Excel's own way to say it
        delimiter, sample[0] = delimiter or hint[1], ""
    delimiter = delimiter or _find_delimiter(sample, name)
    quoted = delimiter != "|||" and (delimiter != "\t" or _tabs_are_quoted(sample))
    rows = _rows(itertools.chain(sample, lines), delimiter, quoted, name)
    width = _usual_width(start := list(itertools.islice(rows, SAMPLE_ROWS)))
    for number, cells in itertools.chain(start, rows):
        has_extra = "".join(cells[width:]).strip()
        if has_extra and delimiter not in ("\t", "|||"):
            raise UserError(
                f"{name}, line {number} has {len(cells)} cells where most have {width}: "
                f"put quotes around cells that hold {delimiter!r}, or save the table with tabs"
            )
        if len(cells) > 1 and (is_ragged or not has_extra):  # an extra tab makes a row ambiguous
            yield number, (cells + [""] * width)[:width]
        else:
            dropped[_MISFIT] += 1
            if dropped[_MISFIT] <= 3 and width > 1:
                log.warning(f"{name}, line {number} is left out: it has {len(cells)} cells, not {width}")


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows)
    return max(widths, key=lambda width: (width > 1, widths[width], -width), default=0)


def _rows(
    lines: Iterable[str], delimiter: str, quoted: bool, name: object, strict: bool = True
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    ended = (line.replace("\r", " ").rstrip(" ") + "\n" for line in lines)  # csv would end a row at a CR
    reader = csv.reader(ended, delimiter=delimiter[0], skipinitialspace=True, strict=strict)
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
    fit = {}  # for each delimiter, the share of rows that have the usual width
    for delimiter in ",;|":
        rows = list(itertools.islice(_rows(sample, delimiter, True, name, strict=False), SAMPLE_ROWS))
        rows = list(itertools.dropwhile(lambda row: len(row[1]) == 1, rows[:3])) + rows[3:]  # a title
        if (width := _usual_width(rows)) > 1:
            fit[delimiter] = sum(len(cells) == width for _, cells in rows) / len(rows)
    best = [delimiter for delimiter in fit if fit[delimiter] == max(fit.values()) > 0.9]
    if len(best) > 1:
        raise UserError(f"{name} could be split at {best[0]!r} or at {best[1]!r}: say which with --delimiter")
    if best:
        return best[0]
    raise UserError(
        f"{name} is not a regular table: no tab, comma or semicolon gives its rows the same number of "
        "columns. Give two files (SRC TGT), quote the cells that hold the delimiter, or use --delimiter"
    )


def _tabs_are_quoted(sample: list[str]) -> bool:
    """Are the quotation marks CSV's, rather than part of the sentences? Only consistent quoting counts."""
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
