"""A version's rows as a lazy frame, narrowed to some columns and a period."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from latentab.base.errors import InputError, did_you_mean
from latentab.data.kinds import as_datetime, as_number, kind_of
from latentab.data.zones import read_in
from latentab.feature_store.layout import Version


def scan(parts: Sequence[Path | str], options: Mapping[str, Any] = {}) -> pl.LazyFrame:
    files = list(map(str, parts))
    return pl.scan_parquet(files, glob=False, hive_partitioning=False, **options)


def scan_in_place(version: Version, *folders: str) -> pl.LazyFrame:
    """Scan a version's data, or these folders. From a bucket, only what is needed is fetched."""
    files = [file for folder in folders or ("data",) for file in version.locations(folder)]
    return scan(files, version.storage.reader_options())


def scan_some(version: Version) -> pl.LazyFrame:
    """Scan a few evenly spaced files, so that sampling a large version takes no longer."""
    parts = version.locations()
    return scan(parts[:: max(len(parts) // 4, 1)], version.storage.reader_options())


def pick(rows: pl.LazyFrame, columns: Sequence[str], label: str) -> pl.LazyFrame:
    """Select columns by position, since polars would read the name ``*`` as every column."""
    positions = {name: i for i, name in enumerate(rows.collect_schema())}
    names = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    for name in names:
        if name not in positions:
            raise InputError(f"{label} has no column {name!r}. {did_you_mean(name, positions)}")
    return rows.select(pl.nth([positions[name] for name in names]))


def scan_version(
    version: Version, columns: Sequence[str] | None, start: Any, end: Any
) -> pl.LazyFrame:
    manifest, rows = version.manifest, scan_in_place(version)
    if start is not None or end is not None:
        if (name := manifest.settings.time) is None:
            raise InputError(
                f"{manifest.label} was made without --time, so it has no start or end."
            )
        dtype = rows.collect_schema()[name]
        if start is not None:
            rows = rows.filter(~_before(name, dtype, pl.Series("start", [start])))
        if end is not None:
            rows = rows.filter(_before(name, dtype, pl.Series("end", [end])))
    return rows if columns is None else pick(rows, columns, manifest.label)


def _before(name: str, dtype: pl.DataType, bound: pl.Series) -> pl.Expr:
    """Compare in the column's own type where possible, so that polars can skip whole files."""
    times = pl.col(name)
    if dtype.is_numeric():
        return times < (bound if bound.dtype.is_integer() else as_number(bound)).item()
    if kind_of(dtype) == "number":
        return times.map_batches(as_number, pl.Float64) < as_number(bound).item()
    instant = as_datetime(bound)
    if kind_of(dtype) == "text":
        return times.map_batches(as_datetime, pl.Datetime("us")) < instant.item()
    if zone := getattr(dtype, "time_zone", None):
        return times < pl.lit(read_in(bound, zone)).first()
    return (times.cast(pl.Datetime("us")) if dtype == pl.Date else times) < instant.item()
