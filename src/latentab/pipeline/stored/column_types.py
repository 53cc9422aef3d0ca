"""Converting incoming rows to the columns and types that a version stores."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.data.identity import row_hashes
from latentab.data.kinds import as_number, as_text, kind_of
from latentab.data.spelling import in_own_type, normalised, respelled, zone_note
from latentab.feature_store.layout import VersionFolder
from latentab.readers.source import Source, open_source

Types = Mapping[str, pl.DataType]
_NANOSECONDS = pl.Duration("ns")


def without_extras(given: Source, stored: Collection[str]) -> Source:
    """Drop the columns that the version lacks, with a note that names them."""
    if not (extra := [name for name in given.schema if name not in stored]):
        return given
    note = f"the store has no place for {quoted(extra)}: left out. Use run to add columns."
    kept = given.only([name for name in given.schema if name in stored])
    return replace(kept, notes=[*given.notes, note])


def in_stored_spelling(given: Source, base: VersionFolder, columns: Iterable[str | None]) -> Source:
    """Spell ids and labels as the version does, and note any times that have lost their zone."""
    stored, notes, changed = open_source(base.data), list(given.notes), []
    for name in filter(None, dict.fromkeys(columns)):
        if name in given.schema and kind_of(stored.schema.get(name, pl.Null())) == "text":
            values = given.read([name]).to_series()
            own = respelled(values, known := as_text(stored.read([name]).to_series().unique()))
            is_known = own.is_in(known.implode())  # anything else is kept as it was written
            if (is_known & (own != as_text(values))).any():
                changed.append(own.zip_with(is_known.fill_null(False), as_text(values)))
    for name, dtype in given.schema.items():
        if stored.schema.get(name) == pl.Datetime and stored.schema[name] != dtype:
            notes += filter(
                None, [zone_note(given.read([name]).to_series(), str(stored.schema[name]))]
            )
    return replace(
        given.beside(pl.DataFrame(changed)).only(list(given.schema)) if changed else given,
        notes=notes,
    )


def outgrown_types(base: VersionFolder, stored: Types, given: Source) -> dict[str, pl.DataType]:
    """Return new types for the columns whose stored type is too narrow for the incoming rows.

    Those are columns that have held only nulls, and Enum columns that get a new category.
    """
    unlike = [name for name, dtype in given.schema.items() if stored.get(name, dtype) != dtype]
    if not unlike:
        return {}
    blank = open_source(base.data).blank_among(unlike)
    still_blank = given.blank_among(blank)
    types = {name: given.schema[name] for name in blank if name not in still_blank}
    for name in unlike:
        if isinstance(dtype := stored[name], pl.Enum) and name not in types:
            levels = as_text(given.read([name]).to_series().unique())
            if not levels.is_in(dtype.categories.implode()).all():
                types[name] = pl.String()
    return types


def retyped(rows: pl.DataFrame, types: Types) -> pl.DataFrame:
    """Cast the columns that ``types`` names, and leave the others."""
    return pl.DataFrame([_cast(values, types.get(values.name, values.dtype)) for values in rows])


def in_stored_types(given: Source, schema: Types, scratch: Path) -> Source:
    if all(schema[name] == dtype for name, dtype in given.schema.items()):
        return given
    scratch.mkdir()
    for position, batch in enumerate(given.batches()):
        path = scratch / f"{position:06}.parquet"
        retyped(batch, schema).write_parquet(path, compression="lz4")
    return replace(open_source(scratch, label=given.label), files=given.files, notes=given.notes)


def _cast(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast to the stored type, and refuse if that would alter a value."""
    if values.dtype == dtype:
        return values
    if values.dtype.is_float():
        values = values.fill_nan(None)
    if not values.count():
        return pl.Series(values.name, dtype=dtype).clear(len(values))
    kind = kind_of(dtype)
    if kind == "text":
        values = values.cast(pl.String) if kind_of(values.dtype) == "text" else as_text(values)
    elif kind_of(values.dtype) == "text" and (dtype.is_integer() or dtype.is_decimal()):
        exact = normalised(values).cast(dtype, strict=False)  # long ones would not survive a float
        is_exact = as_number(exact).equals(as_number(values)) if dtype.is_decimal() else True
        values = (
            exact if is_exact and exact.count() == normalised(values).count() else as_number(values)
        )
    elif kind_of(values.dtype) == "text" or kind == kind_of(values.dtype) == "datetime":
        given, values = values, in_own_type(values, str(dtype))
        if getattr(given.dtype, "time_unit", None) == "ns":  # that kept only microseconds
            values = values.dt.cast_time_unit("ns") + (given.to_physical() % 1000).cast(
                _NANOSECONDS
            )
    try:
        cast = values.cast(dtype, strict=False)
        altered = cast.is_null() & values.is_not_null()
        if kind != "text" and not (dtype.is_float() and values.dtype.is_numeric()):
            altered = row_hashes(cast.to_frame()) != row_hashes(values.to_frame())
    except pl.exceptions.PolarsError:
        altered = values.is_not_null()
    if len(bad := values.filter(altered)):
        raise InputError(
            f"column {values.name!r} is stored as {dtype}, which cannot hold {len(bad):,} of the "
            f"new values, such as {quoted(bad.head(3).to_list())}. Use run to store a new type."
        )
    return cast
