"""Converting JSON to Parquet: an object on each line, or one document that holds a table."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from latentab.base.errors import InputError, is_disk_full
from latentab.config.sections import CsvSettings
from latentab.readers.csv_typing import TextColumn, iso_reading
from latentab.readers.foreign_types import unwritable
from latentab.readers.hints import Hints
from latentab.readers.suffixes import suffix_of


def convert_json(path: Path, settings: CsvSettings, hints: Hints, folder: Path) -> list[str]:
    """JSON has no type for dates, so text that is all ISO dates becomes dates."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    lines, plain = folder / "lines", folder / "plain"
    try:
        with opener(path, "rt", encoding="utf-8-sig") as text, lines.open("w", -1, "utf-8") as out:
            out.writelines(map(_without_nan, _lines(text) if suffix_of(path) == ".json" else text))
        rows = pl.scan_ndjson(lines, infer_schema_length=None)
        unusable = unwritable(rows.clear().collect().to_arrow().schema)
        kept = [i for i, name in enumerate(rows.collect_schema()) if name not in unusable]
        rows.select(pl.nth(kept)).sink_parquet(plain)
    except (pl.exceptions.PolarsError, ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        if is_disk_full(error):
            raise
        raise InputError(f"cannot be read as JSON ({str(error).splitlines()[0]}).") from error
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


def _lines(text: TextIO) -> Iterable[str]:
    """A document is read whole. Many tools give JSON lines the same suffix."""
    first = text.readline()
    with suppress(ValueError):
        if isinstance(json.loads(first), dict) and text.read(1000).strip():
            text.seek(0)
            return text
    text.seek(0)
    return (json.dumps(row) + "\n" for row in _records(json.load(text)))


def _records(document: Any) -> list[Any]:
    """Take a list of objects, also inside a wrapper, or a table as pandas writes it."""
    if isinstance(document, list) and all(isinstance(row, dict) for row in document):
        return document
    if isinstance(document, dict):
        parts = document.values()
        if {"columns", "data"} <= {*document} and all(
            isinstance(r, list) for r in document["data"]
        ):
            return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
        lists = [own for own in parts if own and isinstance(own, list) and isinstance(own[0], dict)]
        if len(lists) == 1:
            return _records(lists[0])
        if not lists and all(isinstance(own, list) for own in parts):
            return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
        if all(isinstance(own, dict) and all(map(str.isdigit, own)) for own in parts):
            index = dict.fromkeys(key for own in parts for key in own)
            return [{name: own.get(key) for name, own in document.items()} for key in index]
    raise ValueError("it holds no one table; give a list of objects, or an object on each line")


def _without_nan(line: str) -> str:
    """Python writes NaN and Infinity, which JSON does not have."""
    if "NaN" not in line and "Infinity" not in line:
        return line
    return json.dumps(json.loads(line, parse_constant=lambda word: None)) + "\n"


def _batches(column: pl.LazyFrame) -> Iterator[pl.Series]:
    return (batch.to_series() for batch in column.collect_batches())
