"""Replacing a table's rows in one transaction. Only a table that latentab made is ever touched."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.data.kinds import kind_of
from latentab.databases.base import OURS, Database, Name, connected, explaining
from latentab.places.database import DatabasePlace

_SIGNED: dict[object, pl.DataType] = {
    **dict.fromkeys((pl.Int8, pl.UInt8), pl.Int16()),
    **dict.fromkeys((pl.UInt16, pl.UInt32), pl.Int64()),
    pl.UInt64: pl.Decimal(20, 0),
}


def check_writable(place: DatabasePlace) -> None:
    """Refuse now what ``write_table`` would refuse after the work."""
    if not place.table or place.query or place.cursor:
        raise InputError(f"{place}: name the table to write after a #, as in #scores.")
    if place.file is None or place.file.exists():
        with connected(place) as database, explaining(database, place):
            _target(database, place)


def write_table(place: DatabasePlace, parquet: Path) -> None:
    rows = pl.scan_parquet(parquet, glob=False)
    schema = rows.collect_schema()
    folded = Counter(name.lower() for name in schema)
    if place.file and (alike := [name for name in schema if folded[name.lower()] > 1]):
        raise InputError(f"{place}: this database cannot tell {quoted(alike)} apart.")
    if place.file:
        place.file.parent.mkdir(parents=True, exist_ok=True)
    rows = rows.select(_portable(pl.nth(i), dtype) for i, dtype in enumerate(schema.dtypes()))
    with connected(place, writes=True) as database, explaining(database, place):
        database.replace_rows(*_target(database, place), rows)
        database.commit()


def _target(database: Database, place: DatabasePlace) -> tuple[Name, bool]:
    """Return the table's name, and whether it exists."""
    if name := database.find(place.table):
        if not database.is_ours(name):
            raise InputError(
                "latentab did not make this table, so it will not replace its rows. Name a table "
                f"that does not exist yet. Its own tables have {OURS!r} in their comment."
            )
        return name, True
    given, part = unquote(place.table), r'("(?:[^"]|"")+"|[^".]+)'
    found = re.fullmatch(rf"(?:{part}\.)?{part}", given)
    if not found or place.scheme not in ("postgresql", "duckdb"):
        return (given,), False
    parts = filter(None, found.groups())
    return tuple(p[1:-1].replace('""', '"') if p[0] == '"' else p for p in parts), False


def _portable(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if kind_of(dtype) in ("text", "empty") or dtype == pl.Time:
        return column.cast(pl.String)
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype == pl.Datetime:
        return column.dt.cast_time_unit("us")
    return column.cast(_SIGNED.get(dtype.base_type(), dtype))
