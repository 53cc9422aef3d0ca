"""The ``X``, ``y`` and other arguments of a scikit-learn call, as polars frames and series."""

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import polars as pl
from sklearn.utils import check_array

from latentab.errors import InputError
from latentab.readers.frames import to_polars

Table: TypeAlias = pl.DataFrame | pd.DataFrame


def as_table(given: Any) -> Table:
    """A frame as it is, and any other two-dimensional array as a frame with numbered columns."""
    if isinstance(given, pl.LazyFrame):
        return given.collect()
    if isinstance(given, pl.DataFrame | pd.DataFrame):
        return given
    if isinstance(given, list | tuple):
        given = np.array(given, object)  # or numbers beside strings would become strings
    array = check_array(
        given, dtype=None, ensure_all_finite=False, ensure_min_samples=0, input_name="X"
    )
    return pd.DataFrame(array, copy=False)


def column_names(table: Table) -> list[str] | None:
    """None where the columns are only numbered, so that their positions identify them."""
    named = any(isinstance(name, str) for name in table.columns)
    return [str(name) for name in table.columns] if named else None


def category_positions(table: Table) -> list[int]:
    """The columns of pandas' ``category`` type, whose levels may be numbers."""
    types = table.dtypes if isinstance(table, pd.DataFrame) else ()
    return [i for i, dtype in enumerate(types) if isinstance(dtype, pd.CategoricalDtype)]


def as_frame(
    table: Table, names: Sequence[str], only: Collection[str] | None = None
) -> pl.DataFrame:
    """The table's columns under the given names, or the wanted ones of them, without any index."""
    if isinstance(table, pd.DataFrame):
        return to_polars(table.set_axis(list(names), axis=1), only)
    pairs = zip(names, table, strict=True)
    return pl.DataFrame([c.alias(name) for name, c in pairs if only is None or name in only])


def as_column(given: Any, name: str, n_rows: int) -> pl.Series:
    """One value for each row, paired by position and never by a pandas index."""
    if isinstance(given, list | tuple):
        given = np.array(given, object)
    elif not isinstance(given, pl.Series | pl.DataFrame | pd.Series | pd.DataFrame):
        given = np.asarray(given)
    if given.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"{name} must hold one value for each of the {n_rows:,} rows of X, but has the shape "
            f"{given.shape}."
        )
    if isinstance(given, pl.Series):
        return given.alias(name)
    table = given if isinstance(given, pl.DataFrame) else pd.DataFrame(given)
    return as_frame(table, [name]).to_series()


def holds_classes(given: Any) -> bool:
    """Whether a target's type says that its values are labels, even if they are numbers."""
    return isinstance(getattr(given, "dtype", None), pd.CategoricalDtype)
