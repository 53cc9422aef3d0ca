"""How far a table has been read by its cursor column, so that the next read can start there."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self

import polars as pl
from pydantic import TypeAdapter, ValidationError

from latentab.base.errors import InputError, did_you_mean
from latentab.config.durations import Span, span_as_number
from latentab.config.fields import Section
from latentab.data.kinds import as_datetime
from latentab.places.database import DatabasePlace

_USUAL_SECONDS, _USUAL_STEPS = 3600, 1000
_SECOND, _DAY = 1_000_000, 86_400_000_000
_FURTHEST_ZONE = 14 * 3600 * _SECOND


class Mark(Section):
    start: int
    """The next read takes the rows from this value on. A time is in microseconds since 1970."""
    is_time: bool
    n_settled: int
    """How many rows were before ``start``. If that changes, the cursor has missed something."""

    @classmethod
    def after(cls, path: Path, place: DatabasePlace, n_rows: int, last: Self | None) -> Self | None:
        """``path`` has the rows from the mark ``last`` on, of a table with ``n_rows`` in all."""
        rows = pl.scan_parquet(path, glob=False)
        if place.cursor not in (schema := rows.collect_schema()):
            hint = did_you_mean(place.cursor, schema)
            raise InputError(f"no column {place.cursor!r} (given as cursor). {hint}")
        column = rows.select(pl.nth(schema.names().index(place.cursor)))
        is_time, now = (dtype := schema[place.cursor]).is_temporal(), time.time_ns() // 1000

        def batches() -> Iterator[pl.Series]:
            return (cursor_values(each.to_series()) for each in column.collect_batches(lazy=True))

        # A time that is in the future in every zone is a slip, and would hide all before it.
        sound = (v.filter(v < now + _FURTHEST_ZONE) if is_time else v for v in batches())
        if not (tops := [own.top_k(1)[0] for own in sound if own.count()]):
            return last
        newest = min(max(tops), now) if is_time else max(tops)
        # Rounded, so that the database and the store agree on which rows it includes.
        unit = _DAY if dtype == pl.Date else _SECOND if is_time else 1
        start = (newest - _overlap(place, is_time)) // unit * unit
        start = max(start, last.start) if last else start
        n_later = sum(int((each >= start).sum()) for each in batches())
        return cls(start=start, is_time=is_time, n_settled=n_rows - n_later)

    @property
    def value(self) -> int | datetime:
        return datetime(1970, 1, 1) + timedelta(0, 0, self.start) if self.is_time else self.start


@dataclass(frozen=True)
class Resume:
    """Asks for only the rows from a mark on."""

    mark: Mark
    n_moved: Callable[[Path], int] | None = None
    """Given those rows, says how many of them were among the settled ones until they changed."""

    def misses_some(self, path: Path, n_settled: int) -> bool:
        """A row may have been committed very late or, where that can be told, deleted."""
        if self.n_moved is None:
            return n_settled > self.mark.n_settled
        return n_settled + self.n_moved(path) != self.mark.n_settled


def cursor_values(values: pl.Series) -> pl.Series:
    if values.dtype in (pl.Date, pl.Datetime):
        return as_datetime(values).cast(pl.Int64)
    if values.dtype.is_integer() or getattr(values.dtype, "scale", 1) == 0 or not values.count():
        return values.cast(pl.Int64)
    raise InputError(
        f"the cursor {values.name!r} must hold times or whole numbers, not {values.dtype}."
    )


def _overlap(place: DatabasePlace, is_time: bool) -> int:
    if not place.overlap:
        return _USUAL_SECONDS * _SECOND if is_time else _USUAL_STEPS
    try:
        span: Any = TypeAdapter(Span).validate_python(place.overlap)
    except ValidationError:
        span = -1
    if span_as_number(span) < 0 or (span and isinstance(span, timedelta) != is_time):
        wanted = "a length of time such as 2h" if is_time else "a whole number"
        raise InputError(f"overlap must be {wanted}, as the cursor is; got {place.overlap!r}.")
    return int(span_as_number(span) * (_SECOND if is_time else 1))
