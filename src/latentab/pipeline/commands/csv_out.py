"""Writing a command's rows as a CSV file that is safe to open in a spreadsheet."""

from pathlib import Path

import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.data.kinds import kind_of

_A_FORMULA, _A_NUMBER = r"^(\s*[-=+@＝＋－＠]|[\t\r])", r"^[-+]?\d+(\.\d+)?$"  # noqa: RUF001


def write_csv(parquet: Path, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    rows = pl.scan_parquet(parquet, glob=False)
    schema = rows.collect_schema()
    if nested := [name for name, dtype in schema.items() if dtype.is_nested()]:
        raise InputError(f"a CSV file cannot hold the nested {quoted(nested)}. Write Parquet.")
    names = pl.select(_as_text(pl.lit(pl.Series(schema.names())))).to_series()
    pairs = enumerate(zip(names, schema.dtypes(), strict=True))
    rows.select(_written(pl.nth(i), dtype).alias(name) for i, (name, dtype) in pairs).sink_csv(path)


def _written(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype == pl.Binary:
        return column.bin.encode("hex")
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    return _as_text(column.cast(pl.String)) if kind_of(dtype) == "text" else column


def _as_text(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(_A_FORMULA) & ~text.str.contains(_A_NUMBER)
    return pl.when(is_formula).then("'" + text).otherwise(text)
