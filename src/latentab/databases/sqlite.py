"""A SQLite file. Its columns have no fixed types, so each gets the type that its values have.

SQLite's ADBC driver is not used, since it takes the types from the first rows and fails on others.
"""

import sqlite3
from datetime import datetime
from pathlib import Path

import polars as pl
from pyarrow import parquet

from latentab.base.errors import InputError, quoted
from latentab.data.kinds import as_datetime, kind_of
from latentab.data.spelling import in_own_type
from latentab.databases.base import BATCH_ROWS, OURS, Database, Name

_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
# A value's kind is one bit, and a column's is the sum of its distinct kinds. The shell's .import
# writes a blank as empty text.
_WHOLE, _REAL, _DATE, _TIME, _ZONED, _TEXT, _BYTES = (2**bit for bit in range(7))
_KIND = f"""sum(DISTINCT CASE
    WHEN typeof({{0}}) = 'integer' THEN {_WHOLE} WHEN typeof({{0}}) = 'real' THEN {_REAL}
    WHEN typeof({{0}}) = 'blob' THEN {_BYTES} WHEN {{0}} IS NULL OR {{0}} = '' THEN 0
    WHEN {{0}} NOT GLOB '{_DAY}*' OR julianday({{0}}) IS NULL
        OR date(substr({{0}}, 1, 10), '+0 days') != substr({{0}}, 1, 10) THEN {_TEXT}
    WHEN length({{0}}) = 10 THEN {_DATE} WHEN substr({{0}}, 11) GLOB '*[Zz+-]*' THEN {_ZONED}
    ELSE {_TIME} END)"""
_DECLARED = {"boolean": "BOOLEAN", "text": "TEXT", "datetime": "TIMESTAMP", "other": "BLOB"}


class Sqlite(Database):
    Error = sqlite3.Error

    def connect(self) -> None:
        assert self.place.file is not None
        url = f"{self.place.file.absolute().as_uri()}?mode={'rwc' if self.writes else 'ro'}"
        self.connection = sqlite3.connect(url, uri=True, timeout=60, isolation_level=None)
        self.run("BEGIN IMMEDIATE" if self.writes else "BEGIN")

    def tables(self) -> list[tuple[Name, bool]]:
        found = self.run("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        return [(name, True) for name in found]

    def at_least(self, column: str, value: int | datetime) -> str:
        """As text, 2024-01-31T09:00 would come after 2024-01-31 10:00."""
        if isinstance(value, int):
            return super().at_least(column, value)
        return f"julianday({self.quoted(column)}) >= julianday('{value}')"

    def export(self, select: str, path: Path) -> None:
        view = "temp.latentab_view"  # it tells the declared types, and is not in the file
        self.run(f"CREATE VIEW {view} AS {select}")
        declared = dict(self.run("SELECT name, type FROM pragma_table_info('latentab_view')"))
        names = list(map(self.quoted, declared))
        (kinds,) = self.run(f"SELECT {', '.join(map(_KIND.format, names))} FROM {view}")
        types = [_type(own or 0, said) for own, said in zip(kinds, declared.values(), strict=True)]
        columns = (
            f"nullif(CAST({name} AS TEXT), '')" if raw == pl.String else f"nullif({name}, '')"
            for name, (raw, _) in zip(names, types, strict=True)
        )
        found = self.connection.execute(f"SELECT {', '.join(columns)} FROM {view}")

        def next_batch() -> pl.DataFrame:
            cells = list(zip(*found.fetchmany(BATCH_ROWS), strict=True)) or [()] * len(names)
            return pl.DataFrame(
                _converted(pl.Series(name, values, raw, strict=False), dtype)
                for name, values, (raw, dtype) in zip(declared, cells, types, strict=True)
            )

        rows = next_batch().to_arrow()
        with parquet.ParquetWriter(path, rows.schema, compression="lz4") as writer:
            while len(rows):
                writer.write_table(rows)
                rows = next_batch().to_arrow()
        self.run(f"DROP VIEW {view}")

    def is_ours(self, name: Name) -> bool:
        return self._definition(name).startswith(self._opening(name))

    def replace_rows(self, name: Name, exists: bool, rows: pl.LazyFrame) -> None:
        schema, table = rows.collect_schema(), self.quoted(*name)
        if nested := [column for column, dtype in schema.items() if dtype.is_nested()]:
            raise InputError(f"SQLite cannot hold the nested {quoted(nested)}.")
        columns = (f"{self.quoted(column)} {_declared(dtype)}" for column, dtype in schema.items())
        definition = f"{self._opening(name)}{', '.join(columns)} /* end */"
        if not self._definition(name).startswith(definition):  # else it keeps its indexes
            self.run(f"DROP TABLE IF EXISTS {table}")
            self.run(f"{definition})")
        self.run(f"DELETE FROM {table}")
        as_text = pl.selectors.temporal() | pl.selectors.decimal()
        names = ", ".join(map(self.quoted, schema))
        insert = f"INSERT INTO {table} ({names}) VALUES ({', '.join('?' * len(schema))})"
        for batch in rows.with_columns(as_text.cast(pl.String)).collect_batches(lazy=True):
            self.connection.executemany(insert, batch.iter_rows())

    def _opening(self, name: Name) -> str:
        return f"CREATE TABLE {self.quoted(*name)} (/* {OURS} */ "

    def _definition(self, name: Name) -> str:
        found = self.connection.execute("SELECT sql FROM sqlite_master WHERE name = ?", name)
        return (found.fetchone() or [""])[0]


def _type(kinds: int, declared: str) -> tuple[pl.DataType, pl.DataType]:
    """Return the type in which to fetch a column, and the one to convert it to."""
    is_whole = not kinds & ~_WHOLE
    if "BOOL" in declared.upper():
        return pl.Int64() if is_whole else pl.String(), pl.Boolean()
    if kinds and not kinds & ~(_DATE | _TIME | _ZONED):
        zone = "UTC" if kinds & _ZONED else None
        return pl.String(), pl.Date() if kinds == _DATE else pl.Datetime("us", zone)
    if kinds and not kinds & ~(_WHOLE | _REAL):
        dtype: pl.DataType = pl.Int64() if is_whole else pl.Float64()
    else:
        dtype = {0: pl.Null(), _BYTES: pl.Binary()}.get(kinds, pl.String())
    return dtype, dtype


def _converted(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.Boolean and values.dtype == pl.String:
        return in_own_type(values, "Boolean")
    return (as_datetime(values) if dtype.is_temporal() else values).cast(dtype)


def _declared(dtype: pl.DataType) -> str:
    if kind_of(dtype) == "number":
        return "INTEGER" if dtype.is_integer() else "REAL" if dtype.is_float() else "NUMERIC"
    return "DATE" if dtype == pl.Date else _DECLARED[kind_of(dtype)]
