"""CSV files: polars splits the cells, and this module types the columns without guessing."""

from collections.abc import Collection
from itertools import islice
from pathlib import Path

import polars as pl

from latentab.config import CsvSettings
from latentab.data.kinds import parse_iso
from latentab.errors import InputError, quoted

# These mean "missing" among numbers and dates only: in a text column, NA may be Namibia.
_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "?", "-"]
_LIKE_NUMBER = r"^[-+−(]?\p{Sc}?\s?[-−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s?[%\p{Sc})-]?$"  # noqa: RUF001
_LIKE_DATE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
    r"|\d{1,2}[- ]\p{L}{3,9}[- ]\d{2,4}|\p{L}{3,9}\.? \d{1,2},? \d{4})($|[ T,])"
)


def read_csv(
    path: Path, settings: CsvSettings, code_columns: Collection[str], text_columns: Collection[str]
) -> pl.DataFrame:
    """Read the whole file.

    ``text_columns`` are known to be text. ``code_columns`` may look like anything, and are typed
    only where that loses nothing.
    """
    try:
        with path.open(encoding=settings.encoding, newline="") as file:
            header = next(
                (line for line in islice(file, settings.skip_lines, None) if line.strip()), ""
            )
        cells = pl.read_csv(
            path,
            has_header=False,
            infer_schema=False,
            glob=False,
            separator=settings.separator or max(",;\t|", key=header.count),
            eol_char="\r" if header.endswith("\r") else "\n",
            skip_lines=settings.skip_lines,
            encoding=settings.encoding,
        )
    except (pl.exceptions.PolarsError, UnicodeError, LookupError) as error:
        raise InputError(
            f"cannot be read as CSV ({str(error).splitlines()[0]}). It was read as "
            f"{settings.encoding} with the header on line {settings.skip_lines + 1}; "
            "--set csv.encoding, csv.skip_lines or csv.separator changes that."
        ) from error
    cells = cells.select(pl.all().str.strip_chars().replace("", None))
    cells = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
    cells = pl.DataFrame([column for column in cells if column.count()])
    if cells.is_empty():
        raise InputError("the file is empty.")
    names = _header(cells.row(0), settings)
    rows = cells.slice(1).rename(dict(zip(cells.columns, names, strict=True)))
    return pl.DataFrame(
        [
            column
            if column.name in text_columns
            else _typed(column, settings, column.name in code_columns)
            for column in rows
        ]
    )


def _header(cells: tuple[str | None, ...], settings: CsvSettings) -> list[str]:
    names = [cell for cell in cells if cell is not None]
    if len(names) < len(cells):
        raise InputError(
            f"column {cells.index(None) + 1} has values but no name in the header "
            f"({quoted(names)}). Name or remove it; if line {settings.skip_lines + 1} is a title, "
            "add --set csv.skip_lines=N."
        )
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"the header repeats the name {quoted(repeated)}.")
    return names


def _typed(text: pl.Series, settings: CsvSettings, is_code: bool) -> pl.Series:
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
        return text  # codes: a number would lose the leading zeros or the last digits
    if settings.date_format:
        dates = present.str.to_datetime(settings.date_format, strict=False, time_unit="us")
        if dates.count() == n_present:
            return _narrowed(dates)
    # With decimal commas, a dot becomes a comma so that it fails: 1.234 may mean 1234.
    spelled = signed.str.replace_many([",", "."], [".", ","]) if settings.decimal_comma else signed
    for typed in (integers, spelled.cast(pl.Float64, strict=False)):
        if typed.count() == n_present:
            return typed
    dates = parse_iso(present)
    if dates.count() == n_present:
        return _narrowed(dates)
    for pattern, parsed, what, remedy in (
        (_LIKE_DATE, dates, "dates", "give their form, as in --set csv.date_format=%d/%m/%Y"),
        (_LIKE_NUMBER, typed, "numbers", "for decimal commas add --set csv.decimal_comma=true"),
    ):
        if present.str.contains(pattern).sum() >= 0.9 * n_present:
            bad = present.is_not_null() & parsed.is_null()
            raise InputError(
                f"column {text.name!r} looks like {what}, but {bad.sum():,} of {n_present:,} "
                f"values cannot be read as such: {quoted(text.filter(bad), 3)} (first in data row "
                f"{bad.arg_true()[0] + 1}). Correct them, or {remedy}; if they are codes, list "
                "the column in --categorical."
            )
    return text


def _narrowed(times: pl.Series) -> pl.Series:
    """Dates, where every time is midnight."""
    return times.dt.date() if (times == times.dt.truncate("1d")).all() else times
