"""Copying tables and queries to local Parquet files, those of one database from one snapshot."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from pyarrow import parquet

from latentab.databases.base import Database, connected, explaining
from latentab.databases.cursors import Mark, Resume
from latentab.places.database import DatabasePlace, is_database
from latentab.places.paths import absolute

_FILE = "rows.parquet"


@dataclass(frozen=True)
class Export:
    folder: TemporaryDirectory[str]
    """It is removed when nothing refers to it any more."""
    mark: Mark | None
    start: int | None
    """The cursor's value from which it has the rows, or None if it has all of them."""

    @property
    def path(self) -> Path:
        return Path(self.folder.name, _FILE)


_held = ContextVar[Mapping[str, Export] | None]("exports", default=None)
_latest: dict[str, Export] = {}


@contextmanager
def one_snapshot(places: Iterable[str], resumed: Mapping[str, Resume] = {}) -> Iterator[None]:
    """Read those of these places that are in databases now, and use those rows within the block.

    The transactions end before the block starts, so training holds no lock. If an outer block has
    read all of the places, its rows are used.
    """
    wanted, held = dict.fromkeys(map(absolute, filter(is_database, places))), _held.get() or {}
    if not all(place in held for place in wanted):
        held = {**held, **_exported(wanted, resumed)}
    token = _held.set(held)
    try:
        yield
    finally:
        _held.reset(token)


def export_of(place: str) -> Export:
    """Outside ``one_snapshot``, each call reads the table again, and ends the last call's copy."""
    if found := (_held.get() or {}).get(place := absolute(place)):
        return found
    _latest.update(_exported([place], {}))
    return _latest[place]


def mark_of(place: str) -> Mark | None:
    return export_of(place).mark if is_database(place) else None


def distinct_values(place: str, column: str) -> pl.Series:
    """Read one column of the whole table now, whatever its cursor."""
    own = DatabasePlace.parse(absolute(place))
    with connected(own) as database, explaining(database, own), TemporaryDirectory() as folder:
        select = f"SELECT DISTINCT {database.quoted(column)} FROM {database.source(own)}"
        database.export(select, path := Path(folder, _FILE))
        return pl.read_parquet(path, glob=False).to_series()


def _exported(places: Iterable[str], resumed: Mapping[str, Resume]) -> dict[str, Export]:
    by_database, found = defaultdict[str, list[DatabasePlace]](list), {}
    for place in map(DatabasePlace.parse, places):
        by_database[place.database].append(place)
    for own in by_database.values():
        with connected(own[0]) as database:
            for place in own:
                with explaining(database, place):
                    found[str(place)] = _export(database, place, resumed.get(str(place)))
    return found


def _export(database: Database, place: DatabasePlace, resume: Resume | None) -> Export:
    place.check()
    folder, source = TemporaryDirectory(prefix="latentab-"), database.source(place)
    path = Path(folder.name, _FILE)
    if resume:
        since = database.at_least(place.cursor, resume.mark.value)
        database.export(f"SELECT * FROM {source} WHERE {since}", path)
        [(n_rows,)] = database.run(f"SELECT count(*) FROM {source}")
        if not resume.misses_some(path, n_rows - parquet.read_metadata(path).num_rows):
            return Export(folder, Mark.after(path, place, n_rows, resume.mark), resume.mark.start)
    database.export(f"SELECT * FROM {source} {database.order(place)}", path)
    n_rows = parquet.read_metadata(path).num_rows
    return Export(folder, Mark.after(path, place, n_rows, None) if place.cursor else None, None)
