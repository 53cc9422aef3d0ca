"""``Database``: one connection, and what each engine must be able to do with it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote

import polars as pl

from latentab.base.errors import InputError, did_you_mean, is_disk_full, quoted
from latentab.places.database import DatabasePlace

OURS = "Written by latentab, which replaces all of its rows each time."
"""The comment by which a table is known to be one that may be overwritten."""
OUR_COLUMN = "Written by latentab."
BATCH_ROWS = 65_536
_ENGINES = {
    "postgresql": "postgres.Postgres",
    "sqlite": "sqlite.Sqlite",
    "duckdb": "duck.Duck",
    "snowflake": "warehouses.Snowflake",
    "bigquery": "warehouses.BigQuery",
}

Name = tuple[str, ...]
"""A table's name, after that of its schema if it has one."""


class Database(ABC):
    """A connection for reading sees one snapshot. One for writing is in a transaction."""

    Error: ClassVar[type[Exception]]
    connection: Any

    def __init__(self, place: DatabasePlace, writes: bool) -> None:
        self.place, self.writes = place, writes

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def tables(self) -> list[tuple[Name, bool]]:
        """List the tables and views, each with whether it is found without its schema's name."""

    @abstractmethod
    def export(self, select: str, path: Path) -> None:
        """Write a query's rows to a Parquet file, a batch at a time."""

    @abstractmethod
    def is_ours(self, name: Name) -> bool: ...

    @abstractmethod
    def replace_rows(self, name: Name, exists: bool, rows: pl.LazyFrame) -> None:
        """Give one of our tables, which is made if need be, these columns and rows.

        Columns that others have added stay, and get their defaults.
        """

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def commit(self) -> None:
        self.run("COMMIT")

    def is_passing(self, error: Exception) -> bool:
        """Whether the fault is in the connection or a lock, and not in the request."""
        return "lock" in str(error).partition("\n")[0].lower()

    def quoted(self, *parts: str) -> str:
        return ".".join('"' + part.replace('"', '""') + '"' for part in parts)

    def at_least(self, column: str, value: int | datetime) -> str:
        return f"{self.quoted(column)} >= {value if isinstance(value, int) else repr(str(value))}"

    def find(self, given: str) -> Name | None:
        """Look a name up as it is written, then percent-decoded, and then in any letter case."""
        spellings = [
            (name, {".".join(own), self.quoted(*own)})
            for name, is_visible in self.tables()
            for own in (name, *[name[-1:]] * is_visible)
        ]
        for wanted, fold in ((given, str), (unquote(given), str), (unquote(given), str.casefold)):
            found = {name for name, own in spellings if fold(wanted) in map(fold, own)}
            if len(found) > 1:
                options = " or ".join(self.quoted(*name) for name in sorted(found))
                raise InputError(f"{given!r} could be {options}. Write one of those.")
            if found:
                return found.pop()
        return None

    def order(self, place: DatabasePlace) -> str:
        """Return a clause that gives the rows in the same order each time, if one is needed."""
        return ""

    def source(self, place: DatabasePlace) -> str:
        """Return what to select from."""
        if place.query:
            return f"(\n{place.query.strip().rstrip(';')}\n) AS latentab_query"
        if name := self.find(place.table):
            return self.quoted(*name)
        names = (name[-1] if is_visible else ".".join(name) for name, is_visible in self.tables())
        raise InputError(f"no table {place.table!r}. {did_you_mean(place.table, names)}")


@contextmanager
def connected(place: DatabasePlace, writes: bool = False) -> Iterator[Database]:
    """Nothing is committed unless the caller does it."""
    module, name = _ENGINES[place.scheme].split(".")
    database: Database = getattr(import_module(f"{__package__}.{module}"), name)(place, writes)
    if place.file and not writes and not place.file.is_file():
        raise InputError(f"{place}: there is no file {place.file}.")
    with explaining(database, place):
        database.connect()
    try:
        yield database
    finally:
        with suppress(database.Error):
            database.connection.close()


@contextmanager
def explaining(database: Database, place: DatabasePlace) -> Iterator[None]:
    """Start errors with the table's place. A stream of batches fails with an ``OSError``."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except (database.Error, OSError) as error:
        if is_disk_full(error) and isinstance(error, OSError):
            raise
        cause = str(error).strip().partition("\n")[0].rpartition("ERROR:  ")[2].rstrip(".")
        if database.is_passing(error):
            raise ConnectionError(f"cannot reach {place} ({cause}). Try again.") from None
        raise InputError(f"{place}: {cause}.") from None


def check_distinct(names: Iterable[str]) -> None:
    listed: Sequence[str] = list(names)
    if twice := sorted({name for name in listed if listed.count(name) > 1}):
        raise InputError(f"the query has {quoted(twice)} twice. Rename one with AS.")
