"""Converting a file of another format to Parquet files, which are then read in its place."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from latentab.base.errors import InputError, is_disk_full
from latentab.config.sections import CsvSettings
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
    from latentab.readers.excel_file import convert_excel

    return convert_excel(path, settings, hints, folder)


def _from_json_lines(path: Path, settings: CsvSettings, hints: Hints, folder: Path) -> list[str]:
    """JSON has no type for dates, so text that is all ISO dates becomes dates."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    lines, plain = folder / "lines", folder / "plain"
    try:
        with opener(path, "rt", encoding="utf-8-sig") as text, lines.open("w", -1, "utf-8") as out:
            out.writelines(map(_without_nan, text))
        rows = pl.scan_ndjson(lines, infer_schema_length=None)
        unusable = _unwritable(rows.clear().collect().to_arrow().schema)
        kept = [i for i, name in enumerate(rows.collect_schema()) if name not in unusable]
        rows.select(pl.nth(kept)).sink_parquet(plain)
    except (pl.exceptions.PolarsError, ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        if is_disk_full(error):
            raise
        raise InputError(f"cannot be read as JSON lines ({str(error).splitlines()[0]}).") from error
    rows, dates = pl.scan_parquet(plain, glob=False), []
    for position, (name, dtype) in enumerate(rows.collect_schema().items()):
        if dtype == pl.String and name not in hints.text and name not in hints.codes:
            column = TextColumn(name, partial(_batches, rows.select(pl.nth(position))))
            if column.first and (reading := iso_reading(column)):
                kind = reading.parse(pl.Series([column.first])).dtype
                dates.append(pl.nth(position).map_batches(reading.parse, kind, is_elementwise=True))
    rows.with_columns(dates).sink_parquet(folder / "rows.parquet", compression="lz4")
    plain.unlink()
    lines.unlink()
    return [f"column {name!r} is left out, for its type." for name in unusable]


def _without_nan(line: str) -> str:
    """Python writes NaN and Infinity, which JSON does not have."""
    if "NaN" not in line and "Infinity" not in line:
        return line
    return json.dumps(json.loads(line, parse_constant=lambda word: None)) + "\n"


def _batches(column: pl.LazyFrame) -> Iterator[pl.Series]:
    return (batch.to_series() for batch in column.collect_batches())


def _from_feather(path: Path, settings: CsvSettings, hints: Hints, folder: Path) -> list[str]:
    from pyarrow import dataset  # it imports pandas, which is slow

    try:
        rows = dataset.dataset(str(path), format="feather")
        whole = pa.schema(map(_without_views, rows.schema), rows.schema.metadata)
        unusable = _unwritable(whole)
        schema = pa.schema([f for f in whole if f.name not in unusable], whole.metadata)
        with parquet.ParquetWriter(folder / "rows.parquet", schema, compression="lz4") as writer:
            for batch in rows.to_batches():
                writer.write_batch(batch.select(schema.names).cast(schema))
    except pa.ArrowException as error:
        raise InputError(f"cannot be read as Feather ({str(error).splitlines()[0]}).") from error
    return [f"column {name!r} is left out, for its type." for name in unusable]


def _without_views(field: pa.Field) -> pa.Field:
    """polars keeps its categories as string views, which pyarrow cannot write to Parquet."""
    if pa.types.is_dictionary(own := field.type) and own.value_type == pa.string_view():
        return field.with_type(pa.dictionary(own.index_type, pa.large_string(), own.ordered))
    return field


def _unwritable(schema: pa.Schema) -> list[str]:
    """Name the columns whose types Parquet lacks."""
    names = []
    for field in schema:
        try:
            parquet.ParquetWriter(io.BytesIO(), pa.schema([field])).close()
        except pa.ArrowException:
            names.append(field.name)
    return names


_CONVERTERS: dict[str, Convert] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _from_csv),
    **dict.fromkeys((".jsonl", ".ndjson"), _from_json_lines),
    **dict.fromkeys((".feather", ".arrow"), _from_feather),
    ".xlsx": _from_excel,
}
