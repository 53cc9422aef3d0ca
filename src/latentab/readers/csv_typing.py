"""Choosing the type of each CSV column, and raising an error where it would be a guess."""

import polars as pl

from latentab.config import CsvSettings
from latentab.data.kinds import parse_iso
from latentab.errors import InputError, quoted

# These mean "missing" only in columns of numbers, dates or booleans. In text, NA may be Namibia.
_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "?", "-"]
_LIKE_NUMBER = r"^[-+−(]?\p{Sc}?\s?[-−]?[.,]?\d[\d.,．'’\s]*([eE][-+]?\d+)?\s?[%\p{Sc})-]?$"  # noqa: RUF001
_LIKE_DATE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
    r"|\d{1,2}[- ]\p{L}{3,9}[- ]\d{2,4}|\p{L}{3,9}\.? \d{1,2},? \d{4})($|[ T,])"
)


def typed_column(text: pl.Series, settings: CsvSettings, is_code: bool) -> pl.Series:
    """Convert a column of text to booleans, numbers or dates if all its values allow that.

    A column that mostly looks like numbers or dates, but cannot be parsed, raises ``InputError``.
    If ``is_code`` is true, the column contains identifiers or categories. It then never raises, and
    becomes numeric only if every value keeps its exact spelling.
    """
    lower = text.str.to_lowercase()
    present = text.set(lower.is_in(_MISSING).fill_null(False), None)
    n_present = present.count()
    if not n_present:
        return text if is_code else present.cast(pl.Null)
    if lower.filter(present.is_not_null()).is_in(["true", "false"]).all():
        return present.str.to_lowercase() == "true"
    signed = present.str.replace("−", "-", literal=True)
    integers = signed.cast(pl.Int64, strict=False)
    if is_code:
        exact = (integers, signed.cast(pl.Float64, strict=False))
        return next((typed for typed in exact if typed.cast(pl.String).equals(text)), text)
    if present.str.contains(r"^(0\d+|\d{19,})$").any() and present.str.contains(r"^\d+$").all():
        # These are identifiers. As numbers they would lose their leading zeros or last digits.
        return text
    if settings.date_format:
        try:
            dates = present.str.to_datetime(settings.date_format, strict=False, time_unit="us")
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"csv.date_format {settings.date_format!r}: {cause}") from error
        if dates.count() == n_present:
            return _narrowed(dates)
    # With decimal commas, swap commas and dots. A value with a dot then fails to parse, which is
    # intended, because 1.234 may mean 1234.
    spelled = signed.str.replace_many([",", "."], [".", ","]) if settings.decimal_comma else signed
    for typed in (integers, spelled.cast(pl.Float64, strict=False)):
        if typed.count() == n_present:
            return typed
    dates = parse_iso(present)
    if dates.count() == n_present:
        return _narrowed(dates)
    if_commas = "" if settings.decimal_comma else ", or add --set csv.decimal_comma=true for 1,5"
    for pattern, parsed, what, remedy in (
        (_LIKE_DATE, dates, "dates", "Give their format, as in --set csv.date_format=%d/%m/%Y"),
        (_LIKE_NUMBER, typed, "numbers", f"Leave out units and thousands marks{if_commas}"),
    ):
        if present.str.contains(pattern).sum() >= 0.9 * n_present:
            bad = present.is_not_null() & parsed.is_null()
            if bad.arg_true().to_list() == [0] and not present.str.contains(pattern)[0]:
                remedy = "Correct it or, if that row is the header, add --set csv.skip_lines=N"
            elif not present.filter(bad).str.contains(pattern).any():
                remedy = "Correct them or leave them blank"
            raise InputError(
                f"column {text.name!r} looks like {what}, but {bad.sum():,} of {n_present:,} "
                f"values cannot be read as such: {quoted(text.filter(bad), 3)} (first in data row "
                f"{bad.arg_true()[0] + 1}). {remedy}; if they are codes, list the column in "
                "--categorical."
            )
    return text


def doubt_about(text: pl.Series, typed: pl.Series, separator: str) -> str | None:
    """Return a warning if the column may have been read differently from what was intended."""
    if typed.dtype == pl.String:
        words = text.filter(text.cast(pl.Float64, strict=False).is_null()).drop_nulls()
        if 0 < 2 * len(words) < text.count():
            return (
                f"column {text.name!r} is read as text, since {len(words):,} of {text.count():,} "
                f"values are not numbers, such as {quoted(words.unique(maintain_order=True), 3)}."
            )
    # Files with semicolons mostly come from countries where the dot is a thousands separator.
    if separator != ";" or typed.dtype != pl.Float64:
        return None
    dotted = text.filter(text.str.contains(".", literal=True))
    if dotted.is_empty() or not dotted.str.contains(r"^-?[1-9]\d{0,2}\.\d{3}$").all():
        return None
    return (
        f"column {text.name!r} is read with decimal points, as in {dotted[0]!r}. If the dots mark "
        "thousands, remove them."
    )


def _narrowed(times: pl.Series) -> pl.Series:
    """Convert datetimes to dates if they are all at midnight."""
    return times.dt.date() if (times == times.dt.truncate("1d")).all() else times
