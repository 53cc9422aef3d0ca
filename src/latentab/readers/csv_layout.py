"""Finding a CSV file's separator and its header.

DuckDB's sniffer proposes the separator. Left to itself, it reads a file with one short row as a
single column, and skips data rows as if they were a title. So its answer must lead to a header.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from latentab.base.errors import InputError, quoted

SEPARATORS = ",;\t|"
IF_A_TITLE = "If there are title lines above the header, add --set csv.skip_lines=N"
DIALECT = """header = false, quote = '"', escape = '"', comment = '', max_line_size = 16000000"""
_SAMPLE_LINES, _ONE_COLUMN = 100, "\x1f"
_A_VALUE = re.compile(r"[-+]?[\d.,/: -]*\d")
_A_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d)*")


@dataclass(frozen=True)
class Layout:
    separator: str
    n_above: int
    """The number of lines above the header."""
    header: list[str]
    title: str
    """The first of those lines that is not blank, if there is one."""


def find_layout(database: Any, path: Path, separator: str | None) -> Layout:
    """``path`` is a UTF-8 file."""
    with path.open(encoding="utf-8", newline="") as file:
        lines = list(islice(file, _SAMPLE_LINES))
    first = next((line for line in lines if line.strip()), None)
    if first is None:
        raise InputError("the file is empty.")
    # A comma is often inside a cell, so it gives way to any other separator that fits every row.
    regular = "".join(each for each in SEPARATORS[1:] if _splits_evenly(lines, each))
    for each in separator or dict.fromkeys(regular + _sniffed(database, path) + SEPARATORS):
        if found := _below_a_title(lines, each):
            return found
    likeliest = max(SEPARATORS, key=first.count)
    separator = separator or (likeliest if likeliest in first else _ONE_COLUMN)
    if separator == _ONE_COLUMN and len(below := [line for line in lines if line.strip()][1:]) > 1:
        are_values = all(_A_VALUE.fullmatch(line.strip()) for line in below)
        for other in SEPARATORS[are_values:]:
            if all(len(cells) > 1 for _, cells in _records(below, other)):
                raise InputError(
                    f"the header {quoted([first.strip()])} has no separator, but the lines below "
                    f"it have {other!r}. {IF_A_TITLE}; if the file is one column, add --set "
                    f"csv.separator={'tab' if other == ',' else ','}"
                )
    n_above, header = next(_records(lines, separator), (0, []))
    if not header:
        raise InputError("the file is empty.")
    return Layout(separator, n_above, header, "")


def _sniffed(database: Any, path: Path) -> str:
    query = f"select Delimiter from sniff_csv(?, {DIALECT}, all_varchar = true, sample_size = 200)"
    try:
        [(found,)] = database.execute(query, [str(path)]).fetchall()
    except duckdb.Error:
        return ""
    return found if found in SEPARATORS else ""


def _below_a_title(lines: Sequence[str], separator: str) -> Layout | None:
    """The header is the first row that is as wide as most, and that names most columns."""
    records = list(_records(lines, separator))
    widths = Counter(len(cells) for _, cells in reversed(records))
    if not records or (width := widths.most_common(1)[0][0]) < 2:
        return None
    fullest = max(sum(map(bool, cells)) for _, cells in records)
    for place, (n_above, cells) in enumerate(records):
        n_names = sum(map(bool, cells)) + (not cells[0])  # an index column has no name
        if len(cells) == width and 2 * n_names > fullest:
            if not place:
                return Layout(separator, n_above, cells, "")
            is_apart = not lines[n_above - 1].strip(f" \n{separator}")
            if not _is_a_header(records[place - 1 :], is_apart, separator):
                return None
            return Layout(separator, n_above, cells, lines[records[0][0]].strip())
        if 2 * sum(map(bool, cells)) > max(fullest, 4):
            return None  # too full for a title, so it is a header that does not fit the rows
    return None


def _is_a_header(records: Sequence[tuple[int, list[str]]], is_apart: bool, separator: str) -> bool:
    """Whether the second of the ``records`` is a header below a title, and not a row below a header
    that lacks a name. ``is_apart`` says that a blank line lies between the two."""
    title, header, *rows = (cells for _, cells in records)
    others = SEPARATORS[1:].replace(separator, "")
    names = [cell for cell in header if not (is_apart and _A_PERIOD.fullmatch(cell))]
    if any(_A_VALUE.fullmatch(name) or any(other in name for other in others) for name in names):
        return False
    has_values = any(_A_VALUE.fullmatch(cell) for row in rows for cell in row)
    return is_apart or has_values or len(title) != len(header) - 1


def _splits_evenly(lines: Sequence[str], separator: str) -> bool:
    widths = {len(cells) for _, cells in _records(lines, separator)}
    return len(widths) == 1 and widths != {1}


def _records(lines: Sequence[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with the number of lines above it."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    reader, n_above = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "), 0
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield n_above, cells
        n_above = reader.line_num
