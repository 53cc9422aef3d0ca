"""Time zones: which one a column is in, and reading times that name none."""

import re
from collections.abc import Iterable
from contextlib import suppress
from zoneinfo import available_timezones

import polars as pl

from latentab.base.errors import InputError
from latentab.data.kinds import as_datetime, kind_of, parse_iso

_ZONE = r"(:\d\d(?:\.\d+)?) ?(?i:z|utc|[-+]\d\d(:?\d\d)?)\s*$"
# Many zones share their offsets. Of those, these are the names that people expect.
_USUAL = (
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles")),
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Asia/Kolkata", "Australia/Sydney"),
)


def zone_named(dtype: str) -> str | None:
    """Return the zone in the name of a type, as a version stores it."""
    found = re.search(r"time_zone='([^']+)'", dtype)
    return found and found[1]


def zone_of(times: pl.Series) -> str | None:
    if kind_of(times.dtype) != "text":
        return getattr(times.dtype, "time_zone", None)
    return zone_of_offsets([times]) if times.cast(pl.String).str.contains(_ZONE).any() else None


def zone_of_offsets(batches: Iterable[pl.Series]) -> str:
    """Return a zone that has the offsets with which these ISO times are written, or else UTC."""

    def offsets(text: pl.Series) -> pl.DataFrame:
        text = text.filter(~lacks_zone(text)).cast(pl.String).str.strip_chars()
        utc, wall = parse_iso(text), parse_iso(text.str.replace(_ZONE, "${1}"))
        both = pl.DataFrame({"utc": utc, "offset": wall - utc, "day": utc.dt.date()})
        return both.drop_nulls().unique(["offset", "day"])

    found = pl.concat(map(offsets, batches))
    minutes = found["offset"].dt.total_minutes().unique().to_list() or [0]
    if len(minutes) == 1 and not minutes[0] % 60 and -720 <= minutes[0] <= 840:
        return f"Etc/GMT{-minutes[0] // 60:+}" if minutes[0] else "UTC"
    utc = found["utc"].dt.replace_time_zone("UTC")
    for zone in (*_USUAL, *sorted(available_timezones())):
        with suppress(pl.exceptions.ComputeError):  # the system may know zones that polars does not
            wall = utc.dt.convert_time_zone(zone).dt.replace_time_zone(None)
            if (wall - found["utc"] == found["offset"]).all():
                return zone
    return "UTC"


def check_zone(zone: str) -> str:
    try:
        pl.Series(dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    except pl.exceptions.ComputeError:
        raise InputError(f"unknown time_zone {zone!r}; write it as in Europe/Berlin.") from None
    return zone


def lacks_zone(values: pl.Series) -> pl.Series:
    """Return a mask of the times that do not say which zone they are in."""
    if kind_of(values.dtype) == "text":
        text = values.cast(pl.String).str.strip_chars().replace("", None)
        return ~text.str.contains(_ZONE).fill_null(True)
    is_naive = kind_of(values.dtype) == "datetime" and not getattr(values.dtype, "time_zone", None)
    return values.is_not_null() & is_naive


def in_zone(utc: pl.Series, zone: str, is_local: pl.Series | None = None) -> pl.Series:
    """Put naive times in a zone. They are in UTC but for those, by default all, that ``is_local``.

    When clocks go back, take the earlier of two times. When they go forward, keep the offset.
    """
    instants = utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    if is_local is not None and not is_local.any():
        return instants
    local, before = (
        times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for times in (utc, utc.dt.offset_by("-2h"))
    )
    local = local.fill_null(before.dt.offset_by("2h"))
    return local if is_local is None else local.zip_with(is_local, instants)


def read_in(times: pl.Series, zone: str | None) -> pl.Series:
    """Convert to datetimes, in which a time without a zone is taken to be in ``zone``."""
    return in_zone(as_datetime(times), zone, lacks_zone(times)) if zone else as_datetime(times)
