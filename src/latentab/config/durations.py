"""Lengths of time in settings, such as ``28d``, ``12h``, ``90min`` or ``PT12H``."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

_SECONDS = {
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3_600),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
}
_TERM = r"(\d{1,9}(?:\.\d+)?) *([A-Za-z]+) *"
_EXPECTED = "must be a length of time such as 28d, 12h, 30min or PT12H"


def _as_duration(value: Any) -> Any:
    """Parse text as a timedelta, and return anything else unchanged."""
    if not isinstance(value, str):
        return value
    terms = re.findall(_TERM, value) if re.fullmatch(f" *(?:{_TERM})+", value) else []
    try:
        # "M" could mean months, which have no fixed length.
        if terms and all(unit.lower() in _SECONDS and unit != "M" for _, unit in terms):
            return timedelta(seconds=sum(float(n) * _SECONDS[unit.lower()] for n, unit in terms))
        return TypeAdapter(timedelta).validate_python(value)
    except (ValidationError, OverflowError):
        raise ValueError(_EXPECTED) from None


def _as_span(value: Any) -> Any:
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return _as_duration(value)


Duration = Annotated[timedelta, BeforeValidator(_as_duration)]
# A distance along the time column: a duration, or a plain number where that column is numeric.
Span = Annotated[float | timedelta, Field(union_mode="left_to_right"), BeforeValidator(_as_span)]


def span_as_number(span: float | timedelta) -> float:
    """Return a duration in seconds, and a plain number as it is."""
    return span.total_seconds() if isinstance(span, timedelta) else span


def span_in_words(span: float | timedelta) -> str:
    """Write a span as a setting takes it."""
    if not isinstance(span, timedelta):
        return f"{span:.15g}"
    unit = next((u for u in ("d", "h", "min") if not span.total_seconds() % _SECONDS[u]), "s")
    return f"{span.total_seconds() / _SECONDS[unit]:.15g}{unit}"


def is_negative(span: float | timedelta | None) -> bool:
    return span is not None and span_as_number(span) < 0
