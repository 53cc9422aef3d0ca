"""Converting pandas DataFrames to polars."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from latentab.base.errors import InputError, quoted

if TYPE_CHECKING:
    import pandas

Table: TypeAlias = "pl.DataFrame | pandas.DataFrame"


def as_frame(
    table: Table, names: Sequence[str], only: Collection[str] | None = None
) -> pl.DataFrame:
    """Convert a table to polars, renaming its columns to ``names`` and dropping any index.

    If ``only`` is given, only the columns with those new names are converted.
    """
    if not isinstance(table, pl.DataFrame):
        is_named = table.columns.tolist() == list(names)
        return to_polars(table if is_named else table.set_axis(list(names), axis=1), only)
    wanted = (pair for pair in enumerate(names) if only is None or pair[1] in only)
    return pl.DataFrame([table.to_series(position).alias(name) for position, name in wanted])


def cells_of(table: Table) -> Sequence[Sequence[Any]]:
    """Return each column's values as Python objects."""
    if isinstance(table, pl.DataFrame):
        # Python cannot hold every date that polars can, so those stay behind.
        return [[...] * len(v) if v.dtype.is_temporal() else v.to_list() for v in table]
    return table.to_numpy(object).T.tolist()


def to_polars(table: Any, only: Collection[str] | None = None) -> pl.DataFrame:
    """Convert a pandas DataFrame, or ``only`` some of its columns, and drop its index."""
    import pandas as pd

    if not isinstance(table, pd.DataFrame):
        raise InputError(f"expected a polars or pandas DataFrame, got {type(table).__name__}.")
    wanted = [(str(name), v) for name, v in table.items() if only is None or str(name) in only]
    if twice := [name for name, count in Counter(name for name, _ in wanted).items() if count > 1]:
        raise InputError(f"the frame repeats the column name {quoted(twice)}.")
    return pl.DataFrame([_series(name, values) for name, values in wanted])


def _series(name: str, values: Any) -> pl.Series:
    """Convert one column. None, NaN, NA and NaT all become null."""
    import pandas as pd

    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    elif isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    elif isinstance(values.dtype, pd.CategoricalDtype):
        if values.dtype.categories.inferred_type.startswith(("interval", "mixed", "period")):
            values = values.map(str, na_action="ignore").astype(object)
    elif isinstance(values.dtype, pd.DatetimeTZDtype):
        offset = values.dtype.tz.utcoffset(None)
        # polars does not support fixed offsets that are not whole hours, such as +05:30.
        if offset and offset.total_seconds() % 3600:
            values = values.dt.tz_convert("UTC")
    if values.dtype.kind == "c":
        raise InputError(f"column {name!r} holds complex numbers; split it into two real columns.")
    if values.dtype != object:
        return pl.Series(name, values, nan_to_null=True)
    return pl.Series(name, values.where(values.notna(), None).tolist(), strict=False)
