"""Numbers as people write them: with decimal commas, thousands marks, brackets or a unit."""

import polars as pl

# The keys are the decimal marks. A space or an apostrophe can mark thousands beside either.
_STYLES = {
    mark: rf"^[-+]?((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][-+]?\d+)?$"
    for mark, other in (".,", ",.")
}
# Any other word after a number may be part of a name, as in "12 Main".
UNIT_NAMES = (
    r"(EUR|USD|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr|pcs|units?"
    r"|[kcdmµn]?[gmlLs][23]?|[kMGTm]?(W|Wh|B|Hz|V|Pa|J)|t|lbs?|oz|in|ft|mi|mph|k?cal|bar"
    r"|sec|min|h|hrs?|(second|minute|hour|day|week|month|year)s?|yrs?)(/(s|h|kg|l|m[23]?))?"
)
_UNIT = rf"\p{{Sc}}|\s?[%‰°]\p{{L}}?$|\s{UNIT_NAMES}$"
LIKE_A_NUMBER = r"^[-+−(]?\p{Sc}?\s?[-−]?[.,]?\d[\d.,．'’\s]*([eE][-+]?\d+)?\s?[%\p{Sc})-]?$"  # noqa: RUF001


def unit_of(value: str) -> str:
    """Return the currency sign or the unit that one value is written with, or else ""."""
    return pl.Series([value]).str.extract(f"({_UNIT})")[0] or ""


def parse_numbers(
    text: pl.Series, decimal_mark: str, unit: str, dtype: type[pl.DataType]
) -> pl.Series:
    """A value that is not written in this style, or that lacks the ``unit``, becomes null."""
    value = pl.first()
    if unit:
        value = pl.when(value.str.contains(unit, literal=True)).then(
            value.str.replace(unit, "", literal=True)
        )
    value = (
        value.str.normalize("NFKC")
        .str.strip_chars()
        .str.replace_many(["−", "’"], ["-", "'"])  # noqa: RUF001
        .str.replace(r"^\((.*)\)$|^(.*\d)-$", "-${1}${2}")
    )
    digits = value.str.replace_all(rf"[{',' if decimal_mark == '.' else '.'} ']", "").str.replace(
        ",", "."
    )
    parsed = pl.when(value.str.contains(_STYLES[decimal_mark])).then(
        digits.cast(dtype, strict=False)
    )
    return text.to_frame().select(parsed).to_series()
