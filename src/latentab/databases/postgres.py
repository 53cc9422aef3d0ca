"""Postgres, through its ADBC driver."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
from adbc_driver_postgresql import dbapi
from pyarrow import parquet

from latentab.base.errors import InputError, quoted
from latentab.databases.adbc import Adbc
from latentab.databases.base import OUR_COLUMN, OURS, Name, check_distinct
from latentab.places.database import DatabasePlace, connection_url

_MAX_NAME_BYTES, _MAX_DIGITS = 63, 38
_STAGED = "latentab_rows"
# Without these, a server that has vanished would be waited for without end.
_PATIENCE = {"connect_timeout": 20, "keepalives_idle": 30, "keepalives_interval": 10}
_TABLES = """
    SELECT nspname::text, relname::text, pg_table_is_visible(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'v', 'm', 'f', 'p') AND nspname !~ '^(pg_|information_schema$)'
"""
# One of our columns that a view or an index needs is left empty when we no longer write it.
_DROPPABLE = f"""
    col_description(attrelid, attnum) = '{OUR_COLUMN}'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE refobjid = attrelid AND refobjsubid = attnum)
"""
_AS_THEY_COME = ("bool", "int2", "int4", "int8", "float4", "float8", "text", "bytea", "time")


class Postgres(Adbc):
    def connect(self) -> None:
        url = connection_url(self.place.database)
        for key, value in (pair for pair in _PATIENCE.items() if f"{pair[0]}=" not in url):
            url += f"{'&' if '?' in url else '?'}{key}={value}"
        try:
            self.connection = dbapi.connect(url, autocommit=True)
        except self.Error as error:
            raise _refusal(str(error), url) from None
        self.run("BEGIN" if self.writes else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        self.run("SET LOCAL TIME ZONE 'UTC'")
        if self.writes:
            self.run("SET LOCAL lock_timeout = '60s'")
            # Two writers at once would each miss the other's rows, and so double them.
            self.run("SELECT pg_advisory_xact_lock(hashtext('latentab'))::text")

    def is_passing(self, error: Exception) -> bool:
        state = getattr(error, "sqlstate", None) or ""
        is_lost = re.search(
            r"(?i)connection|terminating|\bssl\b|could not (send|receive)", str(error)
        )
        return state[:2] in ("08", "40", "53", "55", "57") or bool(is_lost and not state)

    def tables(self) -> list[tuple[Name, bool]]:
        return [((schema, name), is_visible) for schema, name, is_visible in self.run(_TABLES)]

    def order(self, place: DatabasePlace) -> str:
        """A row moves in its table when it is updated, and training depends on the order."""
        if not (name := place.table and self.find(place.table)):
            return ""
        key = self.run(
            "SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid "
            f"AND attnum = ANY(indkey) WHERE indrelid = {self._oid(name)} AND indisprimary "
            "ORDER BY array_position(indkey, attnum)"
        )
        return f"ORDER BY {', '.join(self.quoted(*column) for column in key)}" if key else ""

    def export(self, select: str, path: Path) -> None:
        with self.connection.cursor() as cursor:
            cursor.execute(f"{select} LIMIT 0")
            fields = list(cursor.fetch_arrow_table().schema)
        check_distinct(field.name for field in fields)
        columns = (f"{self._readable(field)} AS {self.quoted(field.name)}" for field in fields)
        text = path.with_suffix(".text")
        super().export(f"SELECT {', '.join(columns)} FROM ({select}) AS latentab_table", text)
        numbers = [
            _as_number(text, position, int(field.metadata.get(b"POSTGRESQL:typmod", -1)))
            for position, field in enumerate(fields)
            if _type_of(field) in ("numeric", "money")
        ]
        if not numbers:
            text.rename(path)
            return
        none = pl.DataFrame(parquet.read_schema(text).empty_table()).with_columns(numbers)
        with parquet.ParquetWriter(path, none.to_arrow().schema, compression="lz4") as writer:
            for rows in _batches(text):
                writer.write_table(rows.with_columns(numbers).to_arrow())
        text.unlink()

    def is_ours(self, name: Name) -> bool:
        [(comment,)] = self.run(f"SELECT obj_description({self._oid(name)}, 'pg_class')")
        return OURS in (comment or "")

    def replace_rows(self, name: Name, exists: bool, rows: pl.LazyFrame) -> None:
        """The table is never dropped, so it keeps its grants, its indexes and the views on it."""
        names = (*name, *rows.collect_schema())
        if long := [each for each in names if len(each.encode()) > _MAX_NAME_BYTES]:
            raise InputError(f"Postgres would cut {quoted(long)} to {_MAX_NAME_BYTES} bytes.")
        self.ingest(_STAGED, rows, temporary=True)
        table, staged = self.quoted(*name), ("pg_temp", _STAGED)
        if not exists:
            self.run(f"CREATE TABLE {table} ()")
            self.run(f"COMMENT ON TABLE {table} IS '{OURS}'")
        old, new = self._columns(name), self._columns(staged)
        added = {own: kind for own, kind in new.items() if old.get(own) != kind}
        dropped = (old.keys() & added) | (self._columns(name, _DROPPABLE).keys() - new)
        changes = [f"DROP COLUMN {own}" for own in dropped]
        changes += [f"ADD COLUMN {own} {kind}" for own, kind in added.items()]
        if changes:
            self.run(f"ALTER TABLE {table} {', '.join(changes)}")
        for own in added:
            self.run(f"COMMENT ON COLUMN {table}.{own} IS '{OUR_COLUMN}'")
        self.run(f"DELETE FROM {table}")
        self.run(f"INSERT INTO {table} ({', '.join(new)}) TABLE {self.quoted(*staged)}")

    def _columns(self, name: Name, where: str = "true") -> dict[str, str]:
        found = self.run(
            "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute "
            f"WHERE attrelid = {self._oid(name)} AND attnum > 0 AND NOT attisdropped "
            f"AND {where} ORDER BY attnum"
        )
        return {self.quoted(column): kind for column, kind in found}

    def _oid(self, name: Name) -> str:
        """Hexadecimal digits need no escaping, whatever the server's settings."""
        return (
            f"convert_from(decode('{self.quoted(*name).encode().hex()}', 'hex'), 'UTF8')::regclass"
        )

    def _readable(self, field: pa.Field) -> str:
        """The driver garbles infinite times, and gives many other types as their raw bytes."""
        column, kind = self.quoted(field.name), _type_of(field)
        if kind in ("date", "timestamp", "timestamptz"):
            ends = "WHEN 'infinity' THEN '9999-12-31' WHEN '-infinity' THEN '0001-01-01'"
            return f"CASE {column} {ends} ELSE {column} END"
        if kind == "interval":
            return f"extract(epoch FROM {column})::float8"
        if kind == "money":
            return f"{column}::numeric::text"
        is_plain = kind.removeprefix("_") in (*_AS_THEY_COME, "varchar")
        return column if is_plain else f"{column}::text"


def _type_of(field: pa.Field) -> str:
    return field.metadata[b"POSTGRESQL:type"].decode()


def _batches(path: Path, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
    """polars would read ahead, and take more memory the longer the file is."""
    with parquet.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            yield pl.DataFrame(file.read_row_group(group, columns, use_threads=False))


def _as_number(path: Path, position: int, modifier: int) -> pl.Expr:
    """``modifier`` holds the declared precision and scale. Without them, the values decide."""
    text = pl.nth(position)
    precision, scale = divmod(modifier - 4, 2**16)
    if modifier > 0 and scale <= precision <= _MAX_DIGITS:
        return text.cast(pl.Decimal(precision, scale), strict=False)  # NaN becomes null
    # A float would round a key.
    is_whole = pl.first().str.contains(rf"^-?\d{{1,{_MAX_DIGITS}}}$").all()
    alone = _batches(path, [parquet.read_schema(path).names[position]])
    if all(rows.select(is_whole).item() for rows in alone):
        return text.cast(pl.Decimal(_MAX_DIGITS, 0))
    return text.cast(pl.Float64)


def _refusal(message: str, url: str) -> Exception:
    cause = message.partition("Failed to connect: ")[2].partition("\n")[0] or "no connection"
    for secret in re.findall(r"(?<=:)[^:/@]+(?=@)|(?<=password=)[^&]+", url):
        cause = cause.replace(f'"{secret}"', "it").replace(f'"{unquote(secret)}"', "it")
    if "password" in cause:
        return InputError(
            f"the login was refused ({cause.rpartition(': ')[2].strip()}). Give the password in "
            "the URL, in PGPASSWORD or in ~/.pgpass."
        )
    is_final = re.search(r"does not exist|pg_hba|invalid|permission denied", cause)
    return InputError(f"{cause}.") if is_final else OSError(f"no connection: {cause}")
