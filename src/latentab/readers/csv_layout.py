"""A CSV file's separator and header, as DuckDB's sniffer finds them.

The sniffer skips any first lines that do not fit the rest, also if they are rows of a damaged
table. So a skip is believed only if it leads to a header, or follows a blank line.
"""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from latentab.base.errors import InputError
from latentab.config.sections import CsvSettings
from latentab.readers.csv_typing import MISSING

DIALECT = """quote = '"', escape = '"', comment = '', max_line_size = 16000000"""
# A comma is often inside a cell, so it gives way to any other separator that fits as well.
_SEPARATORS, _ONE_COLUMN = ";\t|,", "\x1f"
_SAMPLE_LINES, _FOOTER_BYTES = 100, 4000
_A_VALUE = re.compile(r"[-+]?[\d.,/: -]*\d(T[\d:.+Z-]+)?|(?i:true|false)")
_A_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d)*")

Record = tuple[int, list[str]]
"""A row that is not blank, after the number of lines above it."""


@dataclass(frozen=True)
class Layout:
    separator: str
    n_above: int
    """The number of lines above the header or, if there is none, above the first row."""
    header: list[str]
    has_header: bool
    title: str
    """The first of those lines that is not blank, if there is one."""


def find_layout(database: Any, path: Path, settings: CsvSettings, known: Collection[str]) -> Layout:
    """``path`` is a UTF-8 file. A line with one of the ``known`` names is a header."""
    with path.open(encoding="utf-8", newline="") as file:
        lines = list(islice(file, _SAMPLE_LINES))
    options = []
    for each in settings.separator or _SEPARATORS:
        if any(each in line for line in lines) and (records := list(_records(lines, each))):
            options.append((_n_title_rows(database, path, records, each), each, records))
    fitting = [option for option in options if option[0] is not None]
    n_title, separator, records = min(fitting, key=lambda own: own[0] or 0, default=(0, "", []))
    if not fitting:  # it is one column, or its rows differ in length, which reading will report
        first = next((line for line in lines if line.strip()), "")
        separator = max(_SEPARATORS, key=first.count)
        below = [line.strip() for line in lines if line.strip()][1:]
        if separator not in first:
            words = [line for line in below if not _A_VALUE.fullmatch(line)]
            usual = (
                s for s in _SEPARATORS if words and sum(s in n for n in below) > 0.9 * len(below)
            )
            separator = next(usual, _ONE_COLUMN)
        records = list(_records(lines, separator := settings.separator or separator))
    if not records:
        raise InputError("the file is empty.")
    (n_above, header), *rows = records[n_title:]
    if (has_header := settings.header) is None:
        has_header = any(name in known for name in header) or _is_a_header(header, rows)
    header = header if has_header else [f"column_{i}" for i in range(1, len(header) + 1)]
    return Layout(
        separator, n_above, header, has_header, lines[records[0][0]].strip() * bool(n_title)
    )


def cut_footer(path: Path) -> str:
    """Cut off the short lines of words that a report has below a blank line. Return the first."""
    with path.open("r+b") as file:
        start = file.seek(max(path.stat().st_size - _FOOTER_BYTES, 0))
        lines = file.read().splitlines(keepends=True)
        texts = [line.decode(errors="ignore") for line in lines]
        for place in (i for i in range(2, len(lines)) if not texts[i].strip(f' "\n{_SEPARATORS}')):
            separator = max(_SEPARATORS, key=texts[place - 1].count)
            above, below = (
                list(_records(own, separator)) for own in (texts[1:place], texts[place:])
            )
            width = len(above[-1][1]) if above else 0
            if below and width > 1 and all(_is_a_remark(cells, width) for _, cells in below):
                file.truncate(start + sum(map(len, lines[:place])))
                return below[0][1][0]
    return ""


def _is_a_remark(cells: list[str], width: int) -> bool:
    is_short = sum(map(bool, cells)) <= max((width - 1) // 2, 1) and not _A_VALUE.fullmatch(
        cells[0]
    )
    return is_short and (len(cells) == 1 or " " in cells[0])


def _n_title_rows(
    database: Any, path: Path, records: Sequence[Record], separator: str
) -> int | None:
    """Return None if this separator does not make a table of several columns."""
    # A spreadsheet pads a title to the table's width.
    fullest = max(sum(map(bool, cells)) for _, cells in records)
    is_sparse = (2 * (sum(map(bool, cells)) + (not cells[0])) <= fullest for _, cells in records)
    n_rows = next((place for place, sparse in enumerate(is_sparse) if not sparse), 0)
    with (sample := path.with_suffix(".sample")).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(cells for _, cells in records[n_rows:])
    options = f"{DIALECT}, delim = ',', all_varchar = true"
    query = f"select SkipRows, len(Columns) from sniff_csv(?, {options})"
    with suppress(duckdb.Error):
        [(n_skipped, width)] = database.execute(query, [str(sample)]).fetchall()
        if width < 2 or (n_rows := n_rows + n_skipped) == 0:
            return None if width < 2 else 0
        (before, title), (line, header), *rows = records[n_rows - 1 :]
        others = _SEPARATORS[:3].replace(separator, "")
        is_typed = any(_A_VALUE.fullmatch(cell) for _, cells in rows for cell in cells)
        is_title = line > before + 1 or is_typed or len(title) != width - 1
        if is_title and _are_names(header, rows) and not set(others) & set("".join(header)):
            return n_rows
    return None


def _are_names(first: list[str], rows: Sequence[Record]) -> bool:
    """Whether it has no values, but for years above other numbers or the positions 0, 1, 2."""
    values = {i: cell for i, cell in enumerate(first) if _A_VALUE.fullmatch(cell)}
    below = (cells[i] for _, cells in rows for i in values if i < len(cells))
    if all(map(_A_PERIOD.fullmatch, values.values())) and not any(map(_A_PERIOD.fullmatch, below)):
        return True
    return len(values) > 1 and list(values.values()) == list(map(str, range(len(values))))


def _is_a_header(first: list[str], rows: Sequence[Record]) -> bool:
    """A row is not one if it has values where the others do, or only words that they have too."""
    rows = [row for row in rows if row[1] != first]
    columns = [{c[i] for _, c in rows if i < len(c)} - {""} for i in range(len(first))]
    pairs = list(zip(first, columns, strict=True))
    if not rows or any(
        own and all(map(_A_VALUE.fullmatch, own)) and name.lower() not in ("", *MISSING)
        for name, own in pairs
        if not _A_VALUE.fullmatch(name)
    ):
        return True
    return _are_names(first, rows) and not all(name in own for name, own in pairs)


def _records(lines: Sequence[str], separator: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    reader, n_above = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "), 0
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]) and cells != ["```"]:
            yield n_above, cells
        n_above = reader.line_num
