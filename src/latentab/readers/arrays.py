"""Converting ``X``, ``y`` and the other arguments of a scikit-learn call to polars."""

from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from sklearn.utils import check_array

from latentab.base.errors import InputError
from latentab.readers.frames import Table, as_frame


def as_table(given: Any) -> Table:
    """Return a DataFrame unchanged, and wrap any other two-dimensional array in one."""
    if isinstance(given, pl.LazyFrame):
        return given.collect()
    if isinstance(given, pl.DataFrame | pd.DataFrame):
        return given
    if isinstance(given, list | tuple):
        # Without the object type, numpy would convert numbers to strings if any value is a string.
        given = np.array(given, object)
    array = check_array(
        given, dtype=None, ensure_all_finite=False, ensure_min_samples=0, input_name="X"
    )
    return pd.DataFrame(array, copy=False)


def column_names(table: Table) -> list[str] | None:
    """Return the column names, or None if the columns are only numbered."""
    named = any(isinstance(name, str) for name in table.columns)
    return [str(name) for name in table.columns] if named else None


def category_positions(table: Table) -> list[int]:
    """Return the positions of pandas ``category`` columns, whose levels may be numbers."""
    types = table.dtypes if isinstance(table, pd.DataFrame) else ()
    return [i for i, dtype in enumerate(types) if isinstance(dtype, pd.CategoricalDtype)]


def as_column(given: Any, name: str, n_rows: int) -> pl.Series:
    """Convert a per-row argument such as ``y`` to a Series, and check its length.

    Values are matched to rows by position. A pandas index is ignored.
    """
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
    """Whether a target has pandas' ``category`` type, which makes even numbers class labels."""
    return isinstance(getattr(given, "dtype", None), pd.CategoricalDtype)
