"""Reading an Excel workbook. A sheet goes through the CSV reader, for its titles and totals."""

import csv
import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import openpyxl

from latentab.base.errors import InputError, quoted
from latentab.config.sections import CsvSettings
from latentab.readers.csv_file import convert_csv
from latentab.readers.hints import Hints

_DIGITS, _PADDED = re.compile(r"\d+(\.\d+)?"), re.compile("00+")


def convert_excel(path: Path, settings: CsvSettings, hints: Hints, folder: Path) -> list[str]:
    """Write the first visible sheet's rows as Parquet, and return warnings for the user."""
    book, formulas = (_opened(path, as_saved) for as_saved in (True, False))
    shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    sheet, *others = shown or book.worksheets
    width, n_unsaved, as_text, as_numbers = 0, 0, set[int](), set[int]()
    for each in (sheet, formulas[sheet.title]):
        each.reset_dimensions()  # some programs record them wrongly
    for values, typed in zip(sheet.values, formulas[sheet.title].iter_rows(), strict=True):
        width = max(width, len(values))
        for position, (value, cell) in enumerate(zip(values, typed, strict=True)):
            n_unsaved += value is None and cell.data_type == "f"
            if isinstance(value, int | float):
                as_numbers.add(position)
            elif isinstance(value, str) and _DIGITS.fullmatch(value):
                as_text.add(position)
    with (copy := folder / "sheet.csv").open("w", encoding="utf-8", newline="") as file:
        rows = (
            [*map(_written, row)] for row in sheet.iter_rows(min_row=1, min_col=1, max_col=width)
        )
        csv.writer(file).writerows(_filled_down(rows, _merged_cells(path, sheet.title)))
    book.close()
    formulas.close()
    plain = settings.model_copy(
        update={"separator": ",", "encoding": "utf8", "decimal_comma": False}
    )
    notes = convert_csv([copy], plain, hints, folder, codes_at=as_text - as_numbers)
    copy.unlink()
    if others:
        titles = quoted(other.title for other in others)
        notes.append(f"only the sheet {sheet.title!r} is read, and not {titles}.")
    if n_unsaved:
        notes.append(
            f"{n_unsaved:,} formulas have no saved value, and count as missing. If they should "
            "have one, open the workbook and save it again."
        )
    return notes


def _merged_cells(path: Path, title: str) -> set[tuple[int, int]]:
    """Return the row and column, from 1, of each cell that is merged with the one above it.

    openpyxl knows of them only if it holds the whole workbook in memory, so look for any first.
    """
    with ZipFile(path) as archive:
        sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        if not any(b"mergeCell " in archive.read(name) for name in sheets):
            return set()
    ranges = openpyxl.load_workbook(path, data_only=True)[title].merged_cells.ranges
    return {(row, own.min_col) for own in ranges for row in range(own.min_row + 1, own.max_row + 1)}


def _filled_down(rows: Iterable[list[Any]], merged: set[tuple[int, int]]) -> Iterator[list[Any]]:
    above: list[Any] = []
    for number, row in enumerate(rows, 1):
        if merged and any(value is not None for value in row):
            row = [
                above[i] if (number, i + 1) in merged and above else v for i, v in enumerate(row)
            ]
            above = row
        yield row


def _opened(path: Path, as_saved: bool) -> Any:
    try:
        return openpyxl.load_workbook(path, read_only=True, data_only=as_saved)
    except (BadZipFile, KeyError, ValueError) as error:
        raise InputError(f"cannot be read as an Excel workbook ({error}).") from error


def _written(cell: Any) -> Any:
    """A code keeps the zeros that its format shows, and a duration becomes seconds."""
    if type(cell.value) is int and _PADDED.fullmatch(cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value.total_seconds() if isinstance(cell.value, timedelta) else cell.value
