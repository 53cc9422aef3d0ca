"""Reading a CSV file. Anything ambiguous in it gives an error or a warning, and is not guessed.

polars splits the file into cells of text, and ``csv_typing`` then chooses each column's type.
"""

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
_IF_A_TITLE = "If there are title lines above the header, add --set csv.skip_lines=N"


@dataclass(frozen=True)
class Hints:
    """What the caller knows about the columns, given by their names after any renaming."""

    codes: Collection[str]
    """Columns of identifiers or categories, which are converted only if that changes no value."""
    text: Collection[str]
    """Columns that are left as text."""
    reserved: Collection[str]
    """Names that a column may not keep. See ``latentab.names``."""
    needed: Collection[str] | None
    """The columns that will be used, or None for all. Any other stays text if it is ambiguous."""


def read_csv(path: Path, settings: CsvSettings, hints: Hints) -> tuple[pl.DataFrame, list[str]]:
    """Read the whole file, and return it together with warnings for the user."""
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
    """Return the cells as text, with the header as the first row, and the separator.

    Surrounding spaces, empty rows and empty columns are removed.
    """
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
        # polars pads a short row with nulls, so nulls in the last column may mean a short row.
        if cells[:, -1].has_nulls():
            _check_lengths(path, settings.encoding, separator, n_above)
    except (pl.exceptions.PolarsError, csv.Error, UnicodeError, LookupError) as error:
        raise InputError(
            f"cannot be read as CSV ({str(error).splitlines()[0]}). It was read as "
            f"{settings.encoding} with the header on line {settings.skip_lines + 1}; "
            "--set csv.encoding, csv.skip_lines or csv.separator changes that."
        ) from error
    check_width(cells.width)
    # polars does not recognise a quoted cell if there is a space before the opening quote.
    if any(f'{separator} "' in line for _, line in lines):
        cells = cells.select(pl.all().str.replace(r'^\s+"([^"]*)"\s*$', "${1}"))
    cells = cells.select(pl.all().str.strip_chars().replace("", None))
    cells = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
    cells = pl.DataFrame([column for column in cells if column.count()])
    if cells.is_empty():
        raise InputError("the file is empty.")
    return cells, separator


def _separator(header: str, below: list[str]) -> str:
    """Return the most frequent separator in the header line."""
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
    """Raise ``InputError`` for the first row that has more or fewer cells than the header.

    polars accepts a short row, and does not report the line number of a long one.
    """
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
                    "row the same number of cells, and put quotes around any cell that contains "
                    f"{separator!r}. {_IF_A_TITLE}. If the separator is wrong, set csv.separator."
                )
            start = n_above + records.line_num + 1


def _header(cells: tuple[str | None, ...]) -> list[str]:
    """Check and return the column names.

    The first may be empty, because pandas and R write their index there without a name.
    """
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
