"""CSV files: polars splits the cells, and whatever is unclear is refused or noted."""

import csv
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from latentab.config import CsvSettings
from latentab.data.limits import check_width
from latentab.errors import InputError, quoted
from latentab.names import renaming_note, renamings
from latentab.readers.csv_typing import doubt_about, typed_column

_SEPARATORS = ",;\t|"
_TOTALS = ("total", "total:", "totals", "grand total", "sum")
_IF_A_TITLE = "If a title stands above the header, add --set csv.skip_lines=N"


@dataclass(frozen=True)
class Hints:
    """What the caller knows of the columns, by the names that they will have."""

    codes: Collection[str]
    """May look like anything."""
    text: Collection[str]
    reserved: Collection[str]
    needed: Collection[str] | None
    """Any other column that is unclear stays text."""


def read_csv(path: Path, settings: CsvSettings, hints: Hints) -> tuple[pl.DataFrame, list[str]]:
    """The whole file, and notes for the user."""
    cells, separator = _cells(path, settings)
    names = _header(cells.row(0))
    changed = renamings(names, hints.reserved)
    columns, notes = [], renaming_note(changed)
    for name, values in zip(names, cells.slice(1), strict=True):
        column = text = values.alias(name := changed.get(name, name))
        is_needed = hints.needed is None or name in hints.needed
        try:
            if name not in hints.text:
                column = typed_column(text, settings, name in hints.codes)
        except InputError:
            if is_needed:
                raise
        is_guessed = is_needed and name not in hints.text and name not in hints.codes
        if is_guessed and (doubt := doubt_about(text, column, separator)):
            notes.append(doubt)
        columns.append(column)
    first = cells.to_series().str.to_lowercase()
    if first[-1] in _TOTALS and (first == first[-1]).sum() == 1:
        notes.append(f"the last row starts with {cells[-1, 0]!r}, and is read like any other.")
    return pl.DataFrame(columns), notes


def _cells(path: Path, settings: CsvSettings) -> tuple[pl.DataFrame, str]:
    """The cells as text, less stray spaces, empty rows and empty columns; and the separator."""
    try:
        with path.open(encoding=settings.encoding, newline="") as file:
            numbered = islice(enumerate(file), settings.skip_lines, None)
            lines = list(islice(((n, s) for n, s in numbered if s.strip("\ufeff \t\r\n")), 20))
        if not lines:
            raise InputError("the file is empty.")
        (n_above, header), below = lines[0], [line for _, line in lines[1:]]
        separator = settings.separator or _separator(header, below)
        try:
            cells = pl.read_csv(
                path,
                has_header=False,
                infer_schema=False,
                glob=False,
                separator=separator,
                eol_char="\r" if header.endswith("\r") else "\n",
                skip_lines=n_above,
                encoding=settings.encoding,
            )
        except pl.exceptions.PolarsError:
            _check_lengths(path, settings.encoding, separator, n_above)
            raise
        if cells[:, -1].has_nulls():  # which is also how polars fills a short row
            _check_lengths(path, settings.encoding, separator, n_above)
    except (pl.exceptions.PolarsError, csv.Error, UnicodeError, LookupError) as error:
        raise InputError(
            f"cannot be read as CSV ({str(error).splitlines()[0]}). It was read as "
            f"{settings.encoding} with the header on line {settings.skip_lines + 1}; "
            "--set csv.encoding, csv.skip_lines or csv.separator changes that."
        ) from error
    check_width(cells.width)
    if any(f'{separator} "' in line for _, line in lines):  # a space hides the quotes from polars
        cells = cells.select(pl.all().str.replace(r'^\s+"([^"]*)"\s*$', "${1}"))
    cells = cells.select(pl.all().str.strip_chars().replace("", None))
    cells = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
    cells = pl.DataFrame([column for column in cells if column.count()])
    if cells.is_empty():
        raise InputError("the file is empty.")
    return cells, separator


def _separator(header: str, below: list[str]) -> str:
    separator = max(_SEPARATORS, key=header.count)
    if separator not in header and below:
        for other in _SEPARATORS[1:]:
            if all(other in line for line in below):
                raise InputError(
                    f"the header {quoted([header.strip()])} has no separator, but the lines below "
                    f"it have {other!r}. {_IF_A_TITLE}; if the file is one column, add --set "
                    "csv.separator=,"
                )
    return separator


def _check_lengths(path: Path, encoding: str, separator: str, n_above: int) -> None:
    """polars neither refuses a short row nor says where a long one is."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    with path.open(encoding=encoding, newline="") as file:
        lines = (line.removeprefix("\ufeff") for line in islice(file, n_above, None))
        records = csv.reader(lines, delimiter=separator)
        width, start = len(next(records)), n_above + records.line_num + 1
        for cells in records:
            if len(cells) != width and "".join(cells).strip():
                raise InputError(
                    f"line {start:,} has {len(cells):,} cells, but the header on line "
                    f"{n_above + 1} has {width:,}: {quoted([separator.join(cells)])}. Give every "
                    f"row all its cells, and quote any that holds {separator!r}. {_IF_A_TITLE}; "
                    "csv.separator sets another separator."
                )
            start = n_above + records.line_num + 1


def _header(cells: tuple[str | None, ...]) -> list[str]:
    """pandas and R leave the first column, their index, without a name."""
    if None in cells[1:]:
        raise InputError(
            f"column {cells.index(None, 1) + 1} has values but no name in the header "
            f"({quoted(filter(None, cells))}). Name or remove it. {_IF_A_TITLE}."
        )
    names = [cell or "" for cell in cells]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"the header repeats the name {quoted(repeated)}. The first line must name each column."
        )
    return names
