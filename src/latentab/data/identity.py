"""What makes two rows the same. Every comparison of rows uses ``row_hashes`` on some columns.

- Two rows are the same stored row if ``key_columns`` agree. Their hash is the store's ``_key``.
- A model cannot tell two rows apart if their features agree. ``Columns.hashes`` hashes the features
  in the form in which the model reads them, and ``copies.py`` tells copies from chance repeats.
- A row of one table is a row that another version has learned from if ``lasting_columns`` agree,
  whatever their types (``loose_hashes``).

Hashes are stored, so they must never change. That is why polars' own hash is not used.
"""

import hashlib
import struct
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from latentab.config import Roles
from latentab.data.kinds import as_datetime, as_number, as_text, kind_of

KEY = ["_key", "_copy"]


def key_columns(config: Roles, source: Iterable[str]) -> list[str]:
    """Return the columns that identify a stored row: its id and time, its group, or else all."""
    return config.stored_key or list(source)


def lasting_columns(ours: Roles, theirs: Roles, shared: Collection[str]) -> list[str]:
    """Return the columns by which a row can be recognised between two runs' tables.

    That is a key which both tables have. Without one, it is the ``shared`` columns that both runs
    use, since a row stays the same row when it is relabelled, reweighted or moved to another split.
    """
    for key in (ours.stored_key, theirs.stored_key):
        if key and set(key) <= set(shared):
            return key
    ignored = {*ours.ignore, *theirs.ignore} - {ours.time, theirs.time}
    roles = {n for each in (ours, theirs) for n in (each.target, each.weight, each.split.column)}
    return sorted(set(shared) - ignored - roles)


def row_hashes(frame: pl.DataFrame, columns: Sequence[str] = ()) -> np.ndarray:
    """Return a uint64 hash for each row, of the given columns or by default of all.

    The hash does not depend on the order of columns, on a number's type (Int32 or Int64) or on a
    timestamp's unit. Adding a column of nulls does not change it.
    """
    total = np.zeros(len(frame), np.uint64)
    for name in columns or frame.columns:
        bits, present = _bits(frame.get_column(name))
        total += np.where(present, _mix(bits ^ np.uint64(_digest(name))), np.uint64(0))
    return total


def plain_hashes(columns: Mapping[str, Sequence[float | str | None]], n_rows: int) -> np.ndarray:
    """Return the ``row_hashes`` of a few rows whose values are Python objects."""
    cells = [
        [0 if v is None else _plain_bits(v) ^ _digest(n) for v in c] for n, c in columns.items()
    ]
    present = [[value is not None for value in values] for values in columns.values()]
    mixed = _mix(np.array(cells, np.uint64)) * np.array(present, np.uint64)
    return mixed.reshape(-1, n_rows).sum(axis=0, dtype=np.uint64)


def batch_hashes(batches: Iterable[pl.DataFrame]) -> np.ndarray:
    """Return the ``row_hashes`` of a table that comes in batches."""
    return np.concatenate([row_hashes(batch) for batch in batches])


def loose_hashes(frame: pl.DataFrame) -> np.ndarray:
    """Return hashes that also ignore types: 7 equals "7", and a Float32 equals its Float64."""

    def spelled(values: pl.Series) -> pl.Series:
        if values.dtype.is_float():
            return as_text(values).zip_with(
                (values % 1 == 0).fill_null(True), as_text(values.cast(pl.Float32))
            )
        return values if kind_of(values.dtype) in ("datetime", "other") else as_text(values)

    return row_hashes(pl.DataFrame([spelled(values) for values in frame]))


def with_copies(hashes: np.ndarray) -> pl.DataFrame:
    """Return the columns ``_key`` (the hash) and ``_copy`` (how many earlier rows share it)."""
    copy = pl.int_range(pl.len(), dtype=pl.UInt32).over("_key")
    return pl.DataFrame({"_key": hashes.view(np.int64)}).with_columns(_copy=copy)


def _bits(values: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return 64 bits that stand for each value, and a mask of the values that are not missing."""
    kind = kind_of(values.dtype)
    if kind == "datetime":
        values = as_datetime(values).cast(pl.Int64)
    elif kind in ("text", "other"):
        values = as_text(values) if kind == "text" else _spell(values)
        distinct = values.drop_nulls().unique()
        digests = pl.Series([_digest(text) for text in distinct], dtype=pl.UInt64)
        values = values.replace_strict(distinct, digests, default=None, return_dtype=pl.UInt64)
    elif getattr(values.dtype, "scale", None) == 0:
        values = values.cast(pl.Int128)  # long decimal ids would lose digits as floats
    elif not values.dtype.is_integer():
        numbers = as_number(values).to_numpy()
        whole = (np.abs(numbers) < 2.0**63) & (np.floor(numbers) == numbers)
        bits = np.where(whole, np.where(whole, numbers, 0).astype(np.int64), numbers.view(np.int64))
        return bits.view(np.uint64), ~np.isnan(numbers)
    if not values.has_nulls():
        return values.cast(pl.UInt64, wrap_numerical=True).to_numpy(), np.ones(len(values), bool)
    unsigned = values.fill_null(0).cast(pl.UInt64, wrap_numerical=True)
    return unsigned.to_numpy(), values.is_not_null().to_numpy()


def _plain_bits(value: float | str) -> int:
    if isinstance(value, str):
        return _digest(value)
    is_whole = value.is_integer() and abs(value) < 2.0**63
    return int(value) % 2**64 if is_whole else int.from_bytes(struct.pack("<d", value), "little")


def _spell(nested: pl.Series) -> pl.Series:
    return pl.Series([None if v is None else repr(v) for v in nested.to_list()], dtype=pl.String)


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _mix(bits: np.ndarray) -> np.ndarray:
    """The finalising step of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
