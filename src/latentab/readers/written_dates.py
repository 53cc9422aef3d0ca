"""Dates as people write them, in the formats that one value leaves open."""

import re
from collections.abc import Iterator

import polars as pl

from latentab.base.errors import InputError

LIKE_A_DATE = (
    r"^(\d{1,4}[-/]\d\d?[-/]\d{1,4}|\d{4}\.\d\d?\.\d\d?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    r"|\d{1,2}[- ]\p{L}{3,9}[- ]\d{2,4}|\p{L}{3,9}\.? \d{1,2},? \d{4})($|[ T,])"
)
_TIMES = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p")
_NAMED = ("%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%d-%B-%y", "%d %B %y")


def formats_for(value: str) -> Iterator[tuple[str, str]]:
    """Yield the order (``day``, ``month``, ``year`` or "" if it is plain) and the format of each
    way in which a date could be written."""
    if not (found := re.match(r"(\d\d?)([-/.])(\d\d?)\2(\d\d(\d\d)?)($|[ T,])", value)):
        yield from (("", form) for form in _NAMED)
        return
    mark, year = found[2], "%Y" if found[5] else "%y"
    if mark == "." and (found[5] or len(found[1] + found[3]) == 4):  # or 1.2.10 would be a date
        yield "day", f"%d.%m.{year}"
    if mark != ".":
        yield from (("day", f"%d{mark}%m{mark}{year}"), ("month", f"%m{mark}%d{mark}{year}"))
    if mark != "." and not found[5] and len(found[1]) == 2:
        yield "year", f"%y{mark}%m{mark}%d"


def parse_dates(text: pl.Series, form: str) -> pl.Series:
    """A format without a time also reads values that have one. Other text becomes null."""
    has_time = any(code in form for code in ("%H", "%I", "%T", "%R", "%s", "%+"))
    forms = [form] if has_time else [form + time for time in _TIMES]
    if not has_time:  # spell the time as _TIMES does
        text = text.str.replace(r"(,\s*|\s+at\s+|\s+-\s+|T|\s+)(\d\d?:\d\d)", " ${2}")
        text = text.str.replace(r"(?i)(:\d\d(?:\.\d+)?)\s*([ap])\.?\s?m\.?$", "${1} ${2}m")
    try:
        tries = (
            _parsed(each) for own in forms for each in dict.fromkeys((own, own.replace("%Y", "%y")))
        )
        return text.to_frame().select(pl.coalesce(tries)).to_series()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"csv.date_format {form!r}: {str(error).splitlines()[0]}") from error


def _parsed(form: str) -> pl.Expr:
    """``%Y`` would read 24 as the year 24, so that is left to the same format with ``%y``."""
    times = pl.first().str.to_datetime(form, strict=False, time_unit="us")
    return pl.when(times.dt.year() >= 100).then(times)
