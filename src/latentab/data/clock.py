"""``Clock``: putting the times of rows and events on one scale, whatever their zones and units.

That scale is in ticks. A tick is a microsecond or, if the rows' times are numbers, their own unit.
"""

from typing import Literal, Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError
from latentab.config.fields import Section
from latentab.data.kinds import as_datetime, as_number, checked, kind_of
from latentab.data.zones import check_zone, in_zone, lacks_zone, read_in, zone_of

DAY = 86_400e6
"""In microseconds."""

Unit = Literal["seconds", "milliseconds", "microseconds", "nanoseconds"]
_MICROSECONDS: dict[Unit, float] = {
    "seconds": 1e6,
    "milliseconds": 1e3,
    "microseconds": 1,
    "nanoseconds": 1e-3,
}
# The years 1979 to 2128. The units are far enough apart that a number fits at most one of them.
_EPOCH = (3e14, 5e15)


class Clock(Section):
    """The default reads every time without a zone as UTC."""

    zone: str | None = None
    """The zone of dates, and of times that have none. Days are calendar days in it."""
    is_local: bool = False
    """Whether ticks follow the wall clock and not UTC, because the events have no zone."""
    unit: Unit | None = None
    """What the rows' times count since 1970, if they are such numbers."""

    @classmethod
    def between(cls, rows: pl.Series, events: pl.Series, zone: str | None, setting: str) -> Self:
        """Choose the clock for two columns. ``zone`` is the user's ``setting``, if it is given."""
        if kind_of(rows.dtype) == "number":
            clock = cls(unit=unit_of(rows))
            clock.ticks(events, numeric=True)
            return clock
        ours = zone_of(rows)
        theirs = zone_of(as_times(events) if kind_of(events.dtype) == "number" else events)
        found = next((each for each in (ours, theirs) if each not in (None, "UTC")), None)
        bare, other = (rows, events) if ours is None else (events, rows)
        if found and not (zone or (ours and theirs) or are_dates(bare)):
            raise InputError(
                f"{other.name!r} is in {found}, but the times in {bare.name!r} that it is compared "
                f"with have no zone. Say which they are in, as with --set {setting}={found} or "
                f"--set {setting}=UTC."
            )
        zone = check_zone(zone) if zone else found
        return cls(zone=None if zone == "UTC" else zone, is_local=theirs is None)

    def ticks(self, times: pl.Series, numeric: bool = False) -> pl.Series:
        """A float holds microseconds exactly from 1685 to 2255."""
        if numeric:
            return self._in_own_unit(times).alias("at")
        times = as_times(times) if kind_of(times.dtype) == "number" else times
        if self.zone and not (self.is_local and lacks_zone(times).sum() == times.count()):
            times = read_in(times, self.zone)
            times = times.dt.replace_time_zone(None) if self.is_local else times
        return as_datetime(times).cast(pl.Float64).alias("at")

    def times(self, ticks: pl.Series) -> pl.Series:
        return ticks.cast(pl.Int64).cast(pl.Datetime("us", None if self.is_local else "UTC"))

    def as_rows(self, tick: float, rows: pl.Series) -> float:
        """Return the microseconds that a moment would be stored as in the column ``rows``."""
        if not self.zone:
            return tick
        time = read_in(self.times(pl.Series([tick])), self.zone)
        return (time if zone_of(rows) else time.dt.replace_time_zone(None)).cast(pl.Int64)[0]

    def day(self, numeric: bool) -> float | None:
        """Return the ticks in a day, unless the times are numbers of no known unit."""
        return DAY / _MICROSECONDS[self.unit] if self.unit else None if numeric else DAY

    def wall(self, ticks: np.ndarray) -> np.ndarray:
        """Return the ticks as a clock on the wall shows them."""
        if self.is_local or not self.zone:
            return ticks
        local = _datetimes(ticks).dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone)
        return _like(ticks, local.dt.replace_time_zone(None))

    def later(self, ticks: np.ndarray, span: float) -> np.ndarray:
        """Add a span. Whole days end at the same time of day, also if the clocks have changed."""
        if self.is_local or not self.zone or not span or span % DAY:
            return ticks + span
        moved = self.wall(ticks) + span
        return _like(moved, in_zone(_datetimes(moved), self.zone))

    def day_ends(self, ticks: np.ndarray, numeric: bool) -> np.ndarray:
        """Move each midnight to the last microsecond of its day."""
        day = self.day(numeric) or DAY
        ends = self.later(ticks, day)
        last = np.minimum(ends - day / DAY, np.nextafter(ends, -np.inf))
        return np.where(self.wall(ticks) % day == 0, last, ticks)

    def _in_own_unit(self, times: pl.Series) -> pl.Series:
        if kind_of(times.dtype) == "datetime":
            if not self.unit:
                raise InputError(
                    f"{times.name!r} holds dates, which cannot be compared with the rows' times, "
                    "since those are plain numbers. Give both as dates or both as numbers."
                )
            return as_datetime(times).cast(pl.Float64) / _MICROSECONDS[self.unit]
        numbers = as_number(times)
        for unit in (each for each in _MICROSECONDS if self.unit and each != self.unit):
            if len(others := times.filter(_fits(numbers, unit))):
                raise InputError(
                    f"{times.name!r} has {len(others):,} times in {unit} since 1970, such as "
                    f"{others[0]}, but the table's times are in {self.unit}. Write both in one "
                    "unit, or as dates."
                )
        return numbers


def unit_of(times: pl.Series) -> Unit | None:
    """Return the unit in which most of these numbers would be times since 1970, if there is one."""
    numbers = as_number(times).drop_nulls()
    return next((u for u in _MICROSECONDS if _fits(numbers, u).sum() > len(numbers) / 2), None)


def as_times(numbers: pl.Series) -> pl.Series:
    """Read numbers as times since 1970 in any unit, or as dates such as 20240131."""
    values = as_number(numbers)
    if values.count() and values.is_between(19000101, 21991231).all():
        dates = values.cast(pl.Int64).cast(pl.String).str.to_date("%Y%m%d", strict=False)
        return checked(numbers, dates, "dates such as 20240131")
    values = values.replace(0, None)  # a common stand-in for an unknown time
    found = (values.set(~_fits(values, u), None) * size for u, size in _MICROSECONDS.items())
    times = pl.select(pl.coalesce(found).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC")))
    expected = "dates, or seconds or milliseconds since 1970, since the rows' times are dates"
    return checked(numbers.set(values.is_null(), None), times.to_series(), expected)


def are_times(numbers: pl.Series) -> bool:
    try:
        return bool(as_times(numbers).count())
    except InputError:
        return False


def are_dates(times: pl.Series) -> bool:
    """Whether the times are dates, though they may be written as midnights."""
    if times.dtype == pl.Date or kind_of(times.dtype) == "number":
        return True
    return bool(times.count() and (as_datetime(times).cast(pl.Int64) % int(DAY) == 0).all())


def written(time: object) -> str | float | None:
    """Return a time as JSON can hold it, and as ``--at`` takes it."""
    if time is None or isinstance(time, int | float):
        return time
    return str(time).replace(" ", "T").removesuffix("T00:00:00")


def _fits(numbers: pl.Series, unit: Unit) -> pl.Series:
    return (numbers * _MICROSECONDS[unit]).is_between(*_EPOCH).fill_null(False)


def _datetimes(ticks: np.ndarray) -> pl.Series:
    finite = np.where(np.isfinite(ticks), ticks, 0).ravel().round()
    return pl.Series(finite.astype(np.int64)).cast(pl.Datetime("us"))


def _like(ticks: np.ndarray, times: pl.Series) -> np.ndarray:
    converted = times.cast(pl.Int64).to_numpy().reshape(np.shape(ticks))
    return np.where(np.isfinite(ticks), converted, ticks)
