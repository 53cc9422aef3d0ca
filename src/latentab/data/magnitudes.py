"""Bringing numbers near to 1, since the networks and the trees compute in float32."""

import math

import numpy as np
import polars as pl

from latentab.data.kinds import as_number

# Within these, float32 keeps a column's detail and the libraries' tolerances do no harm.
_MAX_RATIO, _SMALLEST_SPREAD, _LARGEST_SPREAD = 2**10, 2.0**-10, 2.0**30


def finite_values(values: pl.Series) -> np.ndarray:
    """Return the values that are neither missing nor infinite. Integers stay exact."""
    values = _narrowed(values)
    if values.dtype.is_integer() and values.dtype not in (pl.Int128, pl.UInt128):
        whole = (values.drop_nulls() if values.has_nulls() else values).to_numpy()
        return whole if whole.dtype == np.uint64 else whole.astype(np.int64, copy=False)
    numbers = rescaled(values, 0, 1)
    return numbers[np.isfinite(numbers)]


def rescaling(present: np.ndarray) -> tuple[float, float]:
    """Return an offset and a scale for ``finite_values``, or 0 and 1 where they need none.

    The offset is the median, so a few placeholders such as 0 do not matter. For integers it is an
    ``int``, which is exact beyond 2**53. The scale is a power of two, and so changes no digit.
    """
    middle = np.partition(present, len(present) // 2)[len(present) // 2]
    if present.dtype.kind == "f":
        with np.errstate(over="ignore"):
            gaps = np.abs(present - middle)
    else:  # the difference of two integers always fits their type without its sign
        gaps = (np.maximum(present, middle) - np.minimum(present, middle)).view(np.uint64)
    middle = middle.item()
    if not gaps.any():
        return (middle, 1.0) if abs(middle) > _LARGEST_SPREAD else (0.0, 1.0)
    spread = min(float(np.median(gaps[gaps > 0])), 2.0**1000)
    is_usual = _SMALLEST_SPREAD <= spread <= _LARGEST_SPREAD
    scale = 1.0 if is_usual else 2.0 ** round(math.log2(spread))
    return middle if abs(middle) > _MAX_RATIO * spread else 0.0, scale


def rescaled(values: pl.Series, offset: float, scale: float) -> np.ndarray:
    """Return ``(values - offset) / scale`` as float64, with NaN for missing values."""
    if isinstance(offset, int) and abs(offset) > 2**52 and _narrowed(values).dtype.is_integer():
        values, offset = values.cast(pl.Int128) - pl.Series([offset], dtype=pl.Int128), 0
    elif values.dtype == pl.Duration("ns"):
        values = values.cast(pl.Float64) / 1e9
    # Integers and floats are cast directly, which saves time on tables with thousands of columns.
    is_plain = values.dtype.is_integer() or values.dtype.is_float()
    numbers = (values.cast(pl.Float64) if is_plain else as_number(values)).to_numpy()
    if (offset, scale) == (0, 1):
        return numbers
    with np.errstate(over="ignore"):
        return (numbers - float(offset)) / scale


def _narrowed(values: pl.Series) -> pl.Series:
    """Return whole decimals as Int64 if they fit."""
    if values.dtype.is_decimal() and not getattr(values.dtype, "scale", 1):
        whole = values.cast(pl.Int64, strict=False)
        return whole if whole.count() == values.count() else values
    return values
