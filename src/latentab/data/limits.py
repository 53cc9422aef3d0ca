"""The limits on the number of columns in a table, and on the size of a text value."""

from collections.abc import Iterable

import polars as pl

from latentab.base.errors import InputError
from latentab.data.kinds import kind_of

MAX_COLUMNS = 20_000
MAX_CELL_BYTES = 1_000_000


def check_width(n_columns: int) -> None:
    """Raise ``InputError`` if a table has too many columns."""
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"it has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Drop some first."
        )


def check_cells(features: Iterable[pl.Series], n_before: int) -> None:
    """Raise ``InputError`` if a batch of feature columns contains a text that is too long.

    ``n_before`` is the number of rows before this batch, so that the message can name the row.
    """
    for values in features:
        if kind_of(values.dtype) == "text":
            sizes = values.cast(pl.String).str.len_bytes()
            if len(rows := (sizes > MAX_CELL_BYTES).arg_true()):
                raise InputError(
                    f"column {values.name!r} has {sizes[rows[0]]:,} bytes of text in row "
                    f"{n_before + rows[0] + 1:,}, and the limit is {MAX_CELL_BYTES:,} for one "
                    "value of a feature. Shorten the text, or list the column in --ignore."
                )
