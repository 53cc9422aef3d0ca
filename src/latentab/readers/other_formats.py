"""Converting a file of another format to Parquet files, which are then read in its place."""

import csv
from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

import polars as pl
import pyarrow as pa
from pyarrow import dataset, parquet

from latentab.config import CsvSettings
from latentab.errors import InputError, is_disk_full, quoted
from latentab.readers.csv_typing import TextColumn, iso_reading
from latentab.readers.hints import Hints

Convert = Callable[[Path, CsvSettings, Hints, Path], list[str]]
"""Writes a file's rows into an empty folder, and returns warnings for the user."""


def converter_for(path: Path) -> Convert | None:
    """Return None for a file that is taken to be Parquet."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".json", ".xls", ".zip", ".orc", ".avro", ".pkl"):
        raise InputError(f"{suffix} files cannot be read. Use Parquet or {', '.join(_CONVERTERS)}.")
    return _CONVERTERS.get(suffix)


def _from_csv(path: Path, settings: CsvSettings, hints: Hints, folder: Path) -> list[str]:
    from latentab.readers.csv_file import convert_csv  # DuckDB is slow to import

    return convert_csv(path, settings, hints, folder)


def _from_excel(path: Path, settings: CsvSettings, hints: Hints, folder: Path) -> list[str]:
    """The first sheet goes through the CSV reader, since it has the same titles and totals."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (BadZipFile, KeyError, ValueError) as error:
        raise InputError(f"cannot be read as an Excel workbook ({error}).") from error
    first, *others = book.worksheets
    first.reset_dimensions()  # some programs record them wrongly
    width = max(map(len, first.iter_rows(values_only=True)), default=0)
    with (sheet := folder / "sheet.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(first.iter_rows(max_col=width, values_only=True))
    book.close()
    plain = {"separator": ",", "encoding": "utf8", "decimal_comma": False}
    notes = _from_csv(sheet, settings.model_copy(update=plain), hints, folder)
    sheet.unlink()
    skipped = f"only the sheet {first.title!r} is read, and not {quoted(s.title for s in others)}."
    return notes + [skipped] * bool(others)


def _from_json_lines(path: Path, settings: CsvSettings, hints: Hints, folder: Path) -> list[str]:
    """JSON has no type for dates, so text that is all ISO dates becomes dates."""
    try:
        with path.open("rb") as file:
            pl.scan_ndjson(file, infer_schema_length=None).sink_parquet(plain := folder / "plain")
    except pl.exceptions.PolarsError as error:
        if is_disk_full(error):
            raise
        raise InputError(f"cannot be read as JSON lines ({str(error).splitlines()[0]}).") from error
    rows, dates = pl.scan_parquet(plain, glob=False), []
    for position, (name, dtype) in enumerate(rows.collect_schema().items()):
        if dtype == pl.String and name not in hints.text and name not in hints.codes:
            own = rows.select(pl.nth(position))
            column = TextColumn(
                name, lambda own=own: map(pl.DataFrame.to_series, own.collect_batches())
            )  # type: ignore[misc]
            if column.first and (reading := iso_reading(column)):
                kind = reading.parse(pl.Series([column.first])).dtype
                dates.append(pl.nth(position).map_batches(reading.parse, kind, is_elementwise=True))
    rows.with_columns(dates).sink_parquet(folder / "rows.parquet", compression="lz4")
    plain.unlink()
    return []


def _from_feather(path: Path, settings: CsvSettings, hints: Hints, folder: Path) -> list[str]:
    try:
        rows = dataset.dataset(str(path), format="feather")
        with parquet.ParquetWriter(
            folder / "rows.parquet", rows.schema, compression="lz4"
        ) as writer:
            for batch in rows.to_batches():
                writer.write_batch(batch)
    except pa.ArrowException as error:
        raise InputError(f"cannot be read as Feather ({str(error).splitlines()[0]}).") from error
    return []


_CONVERTERS: dict[str, Convert] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _from_csv),
    **dict.fromkeys((".jsonl", ".ndjson"), _from_json_lines),
    **dict.fromkeys((".feather", ".arrow"), _from_feather),
    ".xlsx": _from_excel,
}
