"""``EventLog``: a step's events, sorted and in parts that each fit in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

import polars as pl
from pyarrow import parquet

from latentab.config import Section
from latentab.feature_store.files import share

PART_EVENTS = 2_000_000
_ROW_GROUP = 65_536
# Pauses are measured between the minutes in which anything happened.
_MINUTE = 60e6


class Extent(Section):
    """When a log's events happened, in ticks. The times are None if there are no events."""

    n_events: int
    first: float | None
    last: float | None
    pause: float
    """The longest time with no event, in the later half of the log."""


@dataclass(frozen=True)
class EventLog:
    """Each part has the columns ``key``, ``at`` and ``value_N``, and all the events of its keys.

    A part is sorted by all its columns, so the order of the user's file changes nothing.
    """

    parts: Sequence[Path | pl.DataFrame]
    extent: Extent

    @classmethod
    def of(
        cls, batches: Iterable[pl.DataFrame], n_rows: int, numeric_time: bool, scratch: Path
    ) -> Self:
        """Sort at most ``n_rows`` events. Several parts go to the new folder ``scratch``."""
        if n_rows <= PART_EVENTS:
            return cls.in_one_part(pl.concat(batches), numeric_time)
        scratch.mkdir(parents=True)
        paths = [scratch / f"{number}.parquet" for number in range(-(-n_rows // PART_EVENTS))]
        _scatter(iter(batches), paths)
        for path in paths:
            _write(pl.read_parquet(path.read_bytes()).sort(pl.all()), path)
        return cls(paths, _extent(paths, numeric_time))

    @classmethod
    def in_one_part(cls, events: pl.DataFrame, numeric_time: bool) -> Self:
        parts = [events.sort(pl.all())]
        return cls(parts, _extent(parts, numeric_time))

    def frames(self) -> Iterator[pl.DataFrame]:
        return (scan(part).collect() for part in self.parts)

    def in_memory(self) -> Self:
        return replace(self, parts=list(self.frames()))

    def with_slots(self, slots: dict[str, str]) -> Self:
        """Keep only these value columns, under their new names. Files are rewritten in place."""
        parts = []
        for part, events in zip(self.parts, self.frames(), strict=True):
            others = pl.exclude("^value_.*$")
            events = events.select(others, **{new: old for old, new in slots.items()})
            events = events.sort(pl.all())
            parts.append(_write(events, part) if isinstance(part, Path) else events)
        return replace(self, parts=parts)

    def without(
        self, unwanted: Callable[[pl.LazyFrame], pl.Series], numeric_time: bool, scratch: Path
    ) -> Self:
        """Drop the events that ``unwanted`` marks in each part. If there are none, return self."""
        parts, changed = list(self.parts), False
        for number, part in enumerate(self.parts):
            if (mask := unwanted(scan(part))).any():
                scratch.mkdir(parents=True, exist_ok=True)
                kept, changed = scan(part).collect().filter(~mask), True
                parts[number] = _write(kept, scratch / f"{number}.parquet")
        return type(self)(parts, _extent(parts, numeric_time)) if changed else self

    def has_same_events(self, other: Self) -> bool:
        def digest(log: EventLog) -> int:
            return sum(int(events.hash_rows().to_numpy().sum()) for events in log.frames()) % 2**64

        return self.extent == other.extent and digest(self) == digest(other)

    def save(self, folder: Path) -> None:
        folder.mkdir()
        for number, part in enumerate(self.parts):
            path = folder / f"{number:05}.parquet"
            share(part, path) if isinstance(part, Path) else _write(part, path)

    @classmethod
    def load(cls, folder: Path, extent: Extent) -> Self:
        return cls(sorted(folder.iterdir()), extent)


def scan(part: Path | pl.DataFrame) -> pl.LazyFrame:
    return pl.scan_parquet(part, glob=False) if isinstance(part, Path) else part.lazy()


def events_of(part: Path | pl.DataFrame, keys: pl.Series) -> pl.DataFrame:
    return scan(part).filter(pl.col("key").is_in(keys.unique().implode())).collect()


def _write(events: pl.DataFrame, path: Path) -> Path:
    events.write_parquet(path, compression_level=1, row_group_size=_ROW_GROUP)
    return path


def _scatter(batches: Iterator[pl.DataFrame], paths: list[Path]) -> None:
    """Append each event to the file that its key's hash picks."""
    first = next(batches)
    schema = first.clear().to_arrow().schema
    with ExitStack() as stack:
        writers = [
            stack.enter_context(parquet.ParquetWriter(path, schema, compression="lz4"))
            for path in paths
        ]
        for batch in chain([first], batches):
            numbered = batch.with_columns(part=pl.col("key").hash() % len(paths))
            pieces = numbered.partition_by("part", as_dict=True, include_key=False)
            for (number,), events in pieces.items():
                writers[number].write_table(events.to_arrow())


def _extent(parts: Sequence[Path | pl.DataFrame], numeric_time: bool) -> Extent:
    at, moments, ends, n_events = pl.col("at"), pl.Series("at", [], pl.Float64), [], 0
    for part in parts:
        times = scan(part).select(at).collect()
        own = times.select(at if numeric_time else at // _MINUTE * _MINUTE).to_series()
        moments, n_events = pl.concat([moments, own]).unique(), n_events + len(times)
        ends += [*times.select(at.min(), last=at.max()).drop_nulls().to_numpy().ravel()]
    pauses = moments.sort().tail(max(len(moments) // 2 + 1, 2)).diff().drop_nulls().to_numpy()
    return Extent(
        n_events=n_events,
        first=min(ends, default=None),
        last=max(ends, default=None),
        pause=float(pauses.max(initial=0)) or (1 if numeric_time else _MINUTE),
    )
