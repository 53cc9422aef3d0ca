"""Recognising one value in its many spellings. Every way into a stored version goes through here.

``in_own_type`` turns a column into the kind that the version was trained on, ``respelled`` finds a
category, key or label among the known ones, and ``matching_names`` does that for a header.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable

import polars as pl

from latentab.data.kinds import (
    Kind,
    as_datetime,
    as_number,
    as_text,
    checked,
    kind_of,
    parse_iso,
)
from latentab.data.zones import in_zone, lacks_zone, read_in, zone_named

# For so few values, a look in Python is quicker than a query that finds nothing to change.
_FEW, _PLAIN = 1000, re.compile(r"[!-~]([ -~]*[!-~])?")
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0"), False),
}
_KINDS: dict[tuple[str, ...], Kind] = {
    ("Boolean",): "boolean",
    ("Date",): "datetime",
    ("String", "Categorical", "Enum"): "text",
    ("Int", "UInt", "Float", "Decimal", "Duration", "Time"): "number",
}


def kind_named(dtype: str) -> Kind:
    """Return ``kind_of`` for the name of a type, as a version stores it."""
    return next((kind for start, kind in _KINDS.items() if dtype.startswith(start)), "other")


def normalised(values: pl.Series) -> pl.Series:
    """Convert to text in one Unicode form, without surrounding space."""
    if kind_of(values.dtype) != "text":
        return as_text(values)
    text = values.cast(pl.String)
    if len(text) <= _FEW and all(v is None or _PLAIN.fullmatch(v) for v in set(text.to_list())):
        return text
    return text.str.strip_chars().str.normalize("NFC").replace("", None)


def in_own_type(values: pl.Series, dtype: str) -> pl.Series:
    """Read the values as the kind of column that ``dtype`` names. Text is left as it comes.

    A time without a zone is taken to be in the zone that the column had.
    """
    kind, given = kind_named(dtype), kind_of(values.dtype)
    if kind == "boolean" and given == "text":
        return checked(normalised(values), _truths(values), "true or false")
    if kind == "boolean" and given == "number" and as_number(values).is_in([0.0, 1.0]).all():
        return as_number(values) == 1
    if kind == "number" and given == "boolean":
        return values.cast(pl.Int8)
    if kind == "number" and given == "text" and dtype == "Time":
        return checked(
            normalised(values), normalised(values).str.to_time(strict=False), "times of day"
        )
    if kind == "number" and given == "text":
        whole = normalised(values).cast(
            pl.Int64, strict=False
        )  # long ones would not survive a float
        return whole if whole.count() == normalised(values).count() else as_number(values)
    if dtype == "Date" and values.dtype == pl.Datetime:
        values = values.dt.replace_time_zone(None)  # a day is that of the local calendar
    if kind == "datetime":
        return read_in(values, zone_named(dtype))
    return values


def zone_note(values: pl.Series, dtype: str) -> str | None:
    """Return a warning if the times have lost the zone of ``dtype``, or have gained one."""
    zone, own = zone_named(dtype), getattr(values.dtype, "time_zone", None)
    if zone and lacks_zone(values).any():
        return f"column {values.name!r} has times with no zone. They are read in {zone}, as before."
    if not zone and dtype.startswith("Datetime") and own not in (None, "UTC"):
        return f"column {values.name!r} is in {own}, but had no zone before. It is read in UTC."
    return None


def respelled(values: pl.Series, known: pl.Series, dtype: str = "String") -> pl.Series:
    """Return the values as text, each spelled as in ``known`` if it means one of those.

    ``known`` is the ``as_text`` of a column of type ``dtype``. An exact match always stands, so
    values that a version tells apart stay apart.
    """
    text = as_text(values)
    strange = values.filter(~text.is_in(known.implode()) & text.is_not_null())
    if strange.is_empty():
        return text
    strange, kind = strange.unique(), kind_named(dtype)
    if kind in ("text", "other"):
        kind = kind_of(values.dtype)
    known = known.drop_nulls().unique(maintain_order=True)
    if kind == "text" and len(known) == 2 and _truths(known).drop_nulls().n_unique() == 2:
        kind = "boolean"
    options = pl.DataFrame({"known": known, "meaning": _meaning(known, kind, dtype)})
    # Of several spellings of one text, take the first. But 7 cannot choose between "07" and "007".
    options = options.unique("meaning", keep="first" if kind == "text" else "none")
    asked = pl.DataFrame({"text": as_text(strange), "meaning": _meaning(strange, kind, dtype)})
    found = asked.join(options, on="meaning", how="left").unique("text")
    return text.replace(found["text"], found["known"].fill_null(normalised(found["text"])))


def matching_names(given: Iterable[str], wanted: Collection[str]) -> dict[str, str]:
    """Map each given name to the absent wanted one that differs only in case, space or Unicode
    form. Names are left out where more than one column could be meant."""
    given, groups = list(given), defaultdict[str, tuple[list[str], list[str]]](lambda: ([], []))
    if not (absent := set(wanted).difference(given)):
        return {}
    for side, names in enumerate((set(given).difference(wanted), absent)):
        for name in names:
            groups[unicodedata.normalize("NFC", name).strip().casefold()][side].append(name)
    return {own[0]: theirs[0] for own, theirs in groups.values() if len(own) == len(theirs) == 1}


def _truths(values: pl.Series) -> pl.Series:
    words = normalised(values).str.to_lowercase()
    return words.replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)


def _meaning(values: pl.Series, kind: Kind, dtype: str) -> pl.Series:
    """Return text that is equal for values which mean the same as ``kind``, or else null."""
    if kind == "boolean":
        return _truths(values).cast(pl.String)
    if kind == "datetime":
        is_text = kind_of(values.dtype) != "datetime"
        times = parse_iso(normalised(values)) if is_text else as_datetime(values)
        if zone := zone_named(dtype):
            times = in_zone(times, zone, lacks_zone(values))
        return times.cast(pl.Int64).cast(pl.String)
    if kind == "number":
        text = normalised(values.cast(pl.Int8) if values.dtype == pl.Boolean else values)
        numbers = text.cast(pl.Float32 if dtype == "Float32" else pl.Float64, strict=False)
        return text.cast(pl.Int128, strict=False).cast(pl.String).fill_null(as_text(numbers))
    return normalised(values)
