"""Grouping polars types into a few kinds, and converting between compatible types.

The ``as_*`` functions raise ``InputError`` for a value that they cannot convert, rather than
turning it into a null.
"""

import math
from datetime import date
from typing import Literal, cast

import polars as pl

from latentab.base.errors import InputError, quoted

Kind = Literal["number", "boolean", "text", "datetime", "empty", "other"]

_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_ISO_FORMATS = (
    "%Y-%m-%d",
    *(f"%Y-%m-%dT%H:%M{seconds}{zone}" for zone in ("", "%#z") for seconds in (":%S%.f", "")),
)


def kind_of(dtype: pl.DataType) -> Kind:
    """Return the kind of a polars type. Lists, structs and binary data are "other"."""
    if dtype == pl.Boolean:
        return "boolean"
    if dtype.is_numeric() or dtype in (pl.Duration, pl.Time):
        return "number"
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    if dtype in (pl.Date, pl.Datetime):
        return "datetime"
    return "empty" if dtype == pl.Null else "other"


def is_blank(values: pl.Series) -> bool:
    """Whether every value is null or NaN. The type of such a column is arbitrary."""
    if values.dtype.is_float() and values.count():
        # polars' max ignores NaN, unless every value is NaN.
        return math.isnan(cast(float, values.max()))
    return not values.count()


def as_number(values: pl.Series) -> pl.Series:
    """Convert to Float64, with null in place of NaN. Durations and times of day become seconds."""
    kind = kind_of(values.dtype)
    if kind == "text":
        text = _stripped(values)
        spelled = text.str.to_lowercase().replace({"true": "1", "false": "0"})
        return checked(text, spelled.cast(pl.Float64, strict=False), "numbers").fill_nan(None)
    if kind in ("datetime", "other"):
        return checked(values, _nulls(values, pl.Float64()), "numbers")
    if values.dtype in (pl.Duration, pl.Time):
        return values.cast(pl.Duration("us")).cast(pl.Float64) / 1e6
    numbers = values.cast(pl.Float64)
    # fill_nan costs much for each call, which adds up over thousands of columns.
    return numbers if math.isfinite(numbers.sum()) else numbers.fill_nan(None)


def as_text(values: pl.Series) -> pl.Series:
    """Convert to strings, so that ``7``, ``7.0`` and ``"7"`` are all the same category.

    NaN and the empty string become null.
    """
    # A binary id or group column is typically a UUID.
    if values.dtype == pl.Binary:
        return values.bin.encode("hex")
    if kind_of(values.dtype) == "other":
        return checked(values, _nulls(values, pl.String()), "categories")
    if values.dtype.is_integer():
        return values.cast(pl.String)
    if values.dtype == pl.Duration:
        values = as_number(values)
    if getattr(values.dtype, "scale", 0):
        return values.cast(pl.String).str.strip_chars_end("0").str.strip_chars_end(".")
    if values.dtype.is_float():
        values = values.fill_nan(None)
        integers = values.cast(pl.Int64, strict=False)
        exact = (integers == values).fill_null(False)
        return integers.cast(pl.String).zip_with(exact, values.cast(pl.String))
    return values.cast(pl.String).replace("", None)


def as_datetime(values: pl.Series) -> pl.Series:
    """Convert to naive UTC datetimes in microseconds. A time with no zone is assumed to be UTC."""
    kind = kind_of(values.dtype)
    if kind == "text":
        text = _stripped(values)
        return checked(text, parse_iso(text), "dates in the form 2024-01-31")
    if kind != "datetime":
        present = values.fill_nan(None) if values.dtype.is_float() else values
        return checked(present, _nulls(values, pl.Datetime("us")), "dates")
    values = _without_infinities(values)
    if getattr(values.dtype, "time_zone", None):
        values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return values.cast(pl.Datetime("us"))


def as_flag(values: pl.Series) -> pl.Series:
    """Convert to booleans. Only missing values, zero and words such as "no" are false."""
    if kind_of(values.dtype) == "text":
        words = as_text(values).str.strip_chars().str.to_lowercase()
        return ~words.is_in(["", "0", "0.0", "false", "f", "no", "n", "none"]).fill_null(True)
    return (as_number(values) != 0).fill_null(False)


def as_clock(values: pl.Series) -> pl.Series:
    """Convert an event-time column to Float64. Dates become seconds since 1970."""
    if kind_of(values.dtype) == "number":
        return as_number(values)
    return as_datetime(values).cast(pl.Float64) / 1e6


def parse_iso(text: pl.Series) -> pl.Series:
    """Parse year-first dates and times, such as ``2024-01-31``, as UTC. Other text becomes null."""
    spelled = pl.when(pl.first().str.contains(_YEAR_FIRST)).then(
        pl.first()
        .str.replace(_YEAR_FIRST, "${1}-${2}-${3}")
        .str.replace(" ", "T")
        .str.replace(" ?UTC$", "Z")
    )
    attempts = (
        spelled.str.to_datetime(form, time_unit="us", time_zone="UTC", strict=False)
        for form in _ISO_FORMATS
    )
    return text.to_frame().select(pl.coalesce(attempts).dt.replace_time_zone(None)).to_series()


def _without_infinities(times: pl.Series) -> pl.Series:
    """Replace infinite dates with the first or the last date of Python's calendar.

    DuckDB writes ``infinity`` as the largest number that the type can store.
    """
    if getattr(times.dtype, "time_unit", None) == "ns":
        return times
    is_date = times.dtype == pl.Date
    largest, ticks = 2 ** (31 if is_date else 63) - 1, times.cast(pl.Int32 if is_date else pl.Int64)
    if (
        times.is_empty()
        or -largest < cast(int, ticks.min() or 0) <= cast(int, ticks.max() or 0) < largest
    ):
        return times
    for infinite, end in ((ticks >= largest, date.max), (ticks <= -largest, date.min)):
        if infinite.any():
            times = times.clone().scatter(infinite.arg_true(), pl.Series([end]).cast(times.dtype))
    return times


def _stripped(text: pl.Series) -> pl.Series:
    return text.cast(pl.String).str.strip_chars().replace("", None)


def _nulls(like: pl.Series, dtype: pl.DataType) -> pl.Series:
    return pl.Series(like.name, dtype=dtype).clear(len(like))


def checked(given: pl.Series, converted: pl.Series, expected: str) -> pl.Series:
    """Return ``converted``, or raise ``InputError`` if converting turned a value into null."""
    lost = given.filter(given.is_not_null() & converted.is_null())
    if len(lost):
        raise InputError(
            f"column {given.name!r} must hold {expected}, but {len(lost):,} of {len(given):,} "
            f"values do not, such as {quoted(lost.head(3).to_list())}."
        )
    return converted
