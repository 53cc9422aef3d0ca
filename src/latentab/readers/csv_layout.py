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

from latentab.errors import InputError, quoted

SEPARATORS = ",;\t|"
IF_A_TITLE = "If there are title lines above the header, add --set csv.skip_lines=N"
DIALECT = """header = false, quote = '"', escape = '"', comment = '', max_line_size = 16000000"""
_SAMPLE_LINES, _ONE_COLUMN = 100, "\x1f"
_A_VALUE = re.compile(r"[-+]?[\d.,/: -]*\d")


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
    for each in [separator] if separator else dict.fromkeys(_sniffed(database, path) + SEPARATORS):
        if found := _below_a_title(lines, each):
            return found
    likeliest = max(SEPARATORS, key=first.count)
    separator = separator or (likeliest if likeliest in first else _ONE_COLUMN)
    if separator == _ONE_COLUMN and len(below := [line for line in lines if line.strip()][1:]) > 1:
        for other in (other for other in SEPARATORS[1:] if all(other in line for line in below)):
            raise InputError(
                f"the header {quoted([first.strip()])} has no separator, but the lines below it "
                f"have {other!r}. {IF_A_TITLE}; if the file is one column, add --set "
                "csv.separator=,"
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
        if len(cells) == width and 2 * sum(map(bool, cells)) > fullest:
            others = SEPARATORS[1:].replace(separator, "")
            is_data = any(_A_VALUE.fullmatch(c) or any(o in c for o in others) for c in cells)
            title = lines[records[0][0]].strip() if place else ""
            return None if place and is_data else Layout(separator, n_above, cells, title)
        if 2 * sum(map(bool, cells)) > max(fullest, 4):
            return None  # too full for a title, so it is a header that does not fit the rows
    return None


def _records(lines: Sequence[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with the number of lines above it."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    reader, n_above = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "), 0
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield n_above, cells
        n_above = reader.line_num
