"""Choosing the type of each CSV column, and raising an error where it would be a guess."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.config.sections import CsvSettings
from latentab.data.kinds import parse_iso
from latentab.data.zones import in_zone, lacks_zone, zone_of_offsets
from latentab.readers.written_dates import LIKE_A_DATE, formats_for, parse_dates
from latentab.readers.written_numbers import LIKE_A_NUMBER, parse_numbers, unit_of

Parse = Callable[[pl.Series], pl.Series]
_IF_CODES = "if they are codes, list the column in --categorical."
_PHONE_OR_ADDRESS = r"^\+\d{7,}$|^((25[0-5]|2[0-4]\d|1?\d?\d)(\.|$)){4}$"
_ERRORS = ("#div/0!", "#ref!", "#value!", "#num!", "#name?", "#null!")
# These mean "missing" only among numbers, dates or booleans. In text, NA may be Namibia.
MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "?", "-", *_ERRORS)


@dataclass(frozen=True)
class Interpretation:
    """One way of reading every value of a column."""

    parse: Parse
    habit: str = ""
    """What it takes the file's writer to do: a decimal mark, or what a date starts with."""
    remedy: str = ""
    """The option that asks for this reading."""
    note: str = ""
    is_default: bool = False
    """Whether it is taken if nothing in the file speaks for another."""


@dataclass(frozen=True)
class TextColumn:
    name: str
    batches: Callable[[], Iterator[pl.Series]]

    def count(self) -> int:
        return sum(text.count() for text in self.batches())

    @cached_property
    def first(self) -> str | None:
        return next((values[0] for values in self.present() if len(values)), None)

    def present(self) -> Iterator[pl.Series]:
        return (_without_missing(text).drop_nulls() for text in self.batches())

    def all(self, test: Callable[[pl.Series], pl.Series]) -> bool:
        return all(test(values).all() for values in self.present())

    def count_matching(self, pattern: str) -> int:
        return sum(int(values.str.contains(pattern).sum()) for values in self.present())

    def fits(self, parse: Parse) -> bool:
        quickly = not parse(pl.Series([self.first])).has_nulls()
        return quickly and self.all(lambda values: parse(values).is_not_null())


def choose_readings(
    columns: Sequence[TextColumn],
    settings: CsvSettings,
    separator: str,
    codes: Collection[str],
    text: Collection[str],
    needed: Collection[str],
) -> list[Interpretation]:
    """A column that can be read in two ways follows the file's other columns, if they agree."""
    options = []
    for column in columns:
        if column.name in text:
            options.append([Interpretation(_as_it_is)])
        elif column.name in codes:
            options.append([_as_code(column)])
        else:
            options.append(_readings(column, settings, separator))
    habits, chosen = {own[0].habit for own in options if len(own) == 1}, []
    for column, own in zip(columns, options, strict=True):
        if len(own) > 1 and len(usual := [each for each in own if each.habit in habits]) == 1:
            own = usual
        own = [each for each in own if each.is_default] or own
        if column.name not in needed:
            chosen.append(replace(own[0], note="") if len(own) == 1 else Interpretation(_as_it_is))
        elif len(own) > 1:
            raise InputError(_ambiguity(column, own))
        else:
            chosen.append(own[0] if own else _as_text(column))
    return chosen


def iso_reading(column: TextColumn) -> Interpretation | None:
    """Return the reading as year-first dates, if that fits. Offsets give the column a zone."""
    if not column.fits(parse_iso):
        return None
    if column.all(lacks_zone):
        return Interpretation(_narrowed(column, parse_iso))
    zone = zone_of_offsets(column.present())
    is_mixed = any(lacks_zone(values).any() for values in column.present())
    note = (
        f"column {column.name!r} has times with and without a zone. The latter are read in {zone}."
    )
    return Interpretation(
        lambda text: in_zone(parse_iso(text), zone, lacks_zone(text)), note=note * is_mixed
    )


def _readings(column: TextColumn, settings: CsvSettings, separator: str) -> list[Interpretation]:
    """Return every reading that fits the whole column. None fits a column of text."""
    if column.first and settings.date_format and (found := _dates(column, settings.date_format)):
        return [replace(found[0], parse=partial(_after_missing, found[0].parse))]
    if all(text.count() and _is_plain_integer(text).all() for text in column.batches()):
        return [Interpretation(partial(_cast, dtype=pl.Int64), note=_serial_note(column))]
    if column.first is None:
        return [Interpretation(lambda text: pl.Series(dtype=pl.Null).clear(len(text)))]
    if column.all(_is_truth):
        return [Interpretation(_to_truth)]
    if _keeps_its_digits(column):
        note = f"column {column.name!r} is read as text, since its numbers have leading zeros."
        return [Interpretation(_as_it_is, note=note * bool(column.count_matching(r"^0\d+\.\d+$")))]
    found = _numbers(column, settings, separator) or _dates(column, None)
    if form := settings.date_format:  # a column in another format must at least keep its order
        opposite = "month" if form.find("%d") < form.find("%m") else "day"
        found = [each for each in found if each.habit != opposite]
    n_errors = sum(text.str.to_lowercase().is_in(_ERRORS).sum() for text in column.batches())
    note = f"column {column.name!r} has {n_errors:,} spreadsheet errors, which count as missing."
    return [
        replace(
            each, parse=partial(_after_missing, each.parse), note=note if n_errors else each.note
        )
        for each in found
    ]


def _keeps_its_digits(column: TextColumn) -> bool:
    """Whether the values are codes, which as numbers would lose leading zeros or last digits."""
    if column.all(lambda values: values.str.contains(_PHONE_OR_ADDRESS)):
        return True
    if not column.all(lambda values: values.str.contains(r"^[-+]?\d+(\.\d+)?([eE]\d+)?$")):
        return False
    is_too_long = column.count_matching(r"^\d{19,}$") and not column.fits(
        partial(_cast, dtype=pl.Int64)
    )
    return bool(is_too_long or column.count_matching(r"^0\d"))


def _numbers(column: TextColumn, settings: CsvSettings, separator: str) -> list[Interpretation]:
    if column.fits(whole := partial(_cast, dtype=pl.Int64)):
        return [Interpretation(whole)]
    stated = "," if settings.decimal_comma else "." if settings.thousands_comma else None
    plain = partial(_cast, dtype=pl.Float64)
    if stated != "," and column.fits(plain):
        # Semicolons mostly come from countries where a dot marks thousands, as in 1.200.
        dotted = partial(parse_numbers, decimal_mark=",", unit="", dtype=pl.Int64)
        has_dots = column.count_matching(r"\.")
        note = _serial_note(column) or (_merging_note(column) if has_dots else "")
        if stated or not has_dots or not column.fits(dotted):
            return [Interpretation(plain, "." if has_dots else "", note=note)]
        if separator != ";":
            return [
                Interpretation(plain, ".", note=note, is_default=True),
                Interpretation(dotted, ","),
            ]
    unit, found = unit_of(str(column.first)), []
    note = (
        f"column {column.name!r} is read as numbers, without their unit {unit.strip()!r}."
        * bool(unit)
    )
    if not unit and column.first and column.first[0].isdigit() and column.count_matching(r"\d-$"):
        note = (
            f"column {column.name!r} is read as numbers, in which a final minus makes one negative."
        )
    for mark, remedy in ((".", "csv.thousands_comma=true"), (",", "csv.decimal_comma=true")):
        for dtype in (pl.Int64, pl.Float64) if stated in (None, mark) else ():
            if column.fits(
                parse := partial(parse_numbers, decimal_mark=mark, unit=unit, dtype=dtype)
            ):
                found.append(Interpretation(parse, mark, remedy, note))
                break
    has_marks = found and column.count_matching(r"\d[.,]|[.,]\d")
    return found if has_marks else [replace(each, habit="") for each in found[:1]]


def _dates(column: TextColumn, form: str | None) -> list[Interpretation]:
    if form is None and (reading := iso_reading(column)):
        return [reading]
    if form is None and not pl.Series([column.first]).str.contains(LIKE_A_DATE)[0]:
        return []
    forms = [("", form)] if form else formats_for(str(column.first))
    century = f"column {column.name!r} has two-digit years, which are read as 1970 to 2069."
    fitting = [(order, own) for order, own in forms if column.fits(partial(parse_dates, form=own))]
    found = [
        Interpretation(
            _narrowed(column, partial(parse_dates, form=own)),
            order,
            f"csv.date_format={own}",
            century * ("%y" in own and not form),
        )
        for order, own in fitting
    ]
    is_alike = all(
        (other.parse(values) == found[0].parse(values)).all()
        for other in found[1:]
        for values in column.present()
    )
    return [replace(found[0], habit="")] if found[1:] and is_alike else found


def _narrowed(column: TextColumn, parse: Parse) -> Parse:
    """Give dates in place of times that are all at midnight."""
    is_daily = column.all(lambda values: (times := parse(values)) == times.dt.truncate("1d"))
    return (lambda text: parse(text).dt.date()) if is_daily else parse


def _as_code(column: TextColumn) -> Interpretation:
    """Identifiers and categories become numbers only if every value keeps its exact spelling."""
    if column.first is not None:
        if column.all(_is_truth):
            return Interpretation(_to_truth)
        for parse in (partial(_cast, dtype=dtype) for dtype in (pl.Int64, pl.Float64)):
            if all(parse(text).cast(pl.String).equals(text) for text in column.batches()):
                return Interpretation(parse)
    return Interpretation(_as_it_is)


def _as_text(column: TextColumn) -> Interpretation:
    """Keep a column as text, unless nearly all of it looks like numbers or dates."""
    n_present = sum(map(len, column.present()))
    for pattern, what in ((LIKE_A_DATE, "dates"), (LIKE_A_NUMBER, "numbers")):
        n_alike = column.count_matching(pattern)
        are_versions = what == "numbers" and column.count_matching(r"^\d+(\.\d+){2,}$") == n_alike
        if 2 * n_alike <= n_present or are_versions:
            continue
        row, values = _odd_ones(column, pattern, n_alike == n_present)
        if n_alike < 0.9 * n_present:
            note = (
                f"column {column.name!r} is read as text, since {n_present - n_alike:,} of "
                f"{n_present:,} values are not {what}, such as {values}."
            )
            return Interpretation(_as_it_is, note=note)
        remedy = "Correct them or leave them blank"
        if n_alike == n_present:
            remedy = "Write them all in one way" + ", or give it as csv.date_format" * (
                what == "dates"
            )
        elif (row, n_present - n_alike) == (1, 1):
            remedy = "Correct it or, if that row is the header, add --set csv.skip_lines=N"
        raise InputError(
            f"column {column.name!r} looks like {what}, but not every value can be read as such: "
            f"{values} (first in data row {row}). {remedy}; {_IF_CODES}"
        )
    return Interpretation(_as_it_is)


def _odd_ones(column: TextColumn, pattern: str, all_alike: bool) -> tuple[int, str]:
    """Return the row of the first value that stands out, and examples."""
    n_before = 1
    for text in map(_without_missing, column.batches()):
        is_plain = _cast(text, pl.Float64).is_not_null() | parse_iso(text).is_not_null()
        is_odd = ~(is_plain if all_alike else text.str.contains(pattern)) & text.is_not_null()
        if is_odd.any():
            return n_before + is_odd.arg_true()[0], quoted(
                text.filter(is_odd).unique(maintain_order=True), 3
            )
        n_before += len(text)
    return 1, quoted([column.first])


def _ambiguity(column: TextColumn, readings: Sequence[Interpretation]) -> str:
    def differing(values: pl.Series) -> pl.Series:
        return values.filter(readings[0].parse(values) != readings[1].parse(values))

    example = next((own[:1] for own in map(differing, column.present()) if len(own)), None)
    example = pl.Series([column.first]) if example is None else example
    ways = (f"{each.parse(example)[0]} with --set {each.remedy}" for each in readings)
    return (
        f"column {column.name!r} is ambiguous. {example[0]!r} is {', or '.join(ways)}; {_IF_CODES}"
    )


def _merging_note(column: TextColumn) -> str:
    for values in column.present():
        if len(padded := values.filter(values.str.contains(r"\.\d+0$")).unique()):
            shorter = padded.str.strip_suffix("0")
            if len(both := padded.filter(shorter.is_in(values.implode())).sort()):
                return (
                    f"column {column.name!r} is read as numbers, so {both[0][:-1]} equals "
                    f"{both[0]}; {_IF_CODES}"
                )
    return ""


def _serial_note(column: TextColumn) -> str:
    is_named = re.search(r"(?i)(^|[^a-z])(date|day|time|when|at)$|^date", column.name)
    if not is_named or not column.all(lambda v: _cast(v, pl.Float64).is_between(25_000, 60_000)):
        return ""
    return (
        f"column {column.name!r} is read as numbers, such as {column.first}. If they are a "
        "spreadsheet's serial dates, format them as dates before saving."
    )


def _as_it_is(text: pl.Series) -> pl.Series:
    return text


def _cast(text: pl.Series, dtype: type[pl.DataType]) -> pl.Series:
    return text.cast(dtype, strict=False)


def _is_plain_integer(text: pl.Series) -> pl.Series:
    return _cast(text, pl.Int64).cast(pl.String).eq_missing(text)


def _is_truth(values: pl.Series) -> pl.Series:
    return values.str.to_lowercase().is_in(["true", "false"])


def _to_truth(text: pl.Series) -> pl.Series:
    return _without_missing(text).str.to_lowercase() == "true"


def _without_missing(text: pl.Series) -> pl.Series:
    return text.set(text.str.to_lowercase().is_in(MISSING).fill_null(False), None)


def _after_missing(parse: Parse, text: pl.Series) -> pl.Series:
    return parse(_without_missing(text))
