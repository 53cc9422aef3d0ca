"""The sizes beyond which a table is refused."""

from collections.abc import Iterable

import polars as pl

from latentab.data.kinds import kind_of
from latentab.errors import InputError

MAX_COLUMNS = 20_000
MAX_CELL_BYTES = 1_000_000


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"it has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Drop some first."
        )


def check_cells(features: Iterable[pl.Series], n_before: int) -> None:
    """``n_before`` rows of the table come before these."""
    for values in features:
        if kind_of(values.dtype) == "text":
            sizes = values.cast(pl.String).str.len_bytes()
            if len(rows := (sizes > MAX_CELL_BYTES).arg_true()):
                raise InputError(
                    f"column {values.name!r} has {sizes[rows[0]]:,} bytes of text in row "
                    f"{n_before + rows[0] + 1:,}, and a feature's limit is {MAX_CELL_BYTES:,} a "
                    "cell. Shorten it, or run with the column in --ignore."
                )
