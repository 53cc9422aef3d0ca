"""Every column in a type that Delta has, and the statistics that its readers skip files by."""

import json
import math
from datetime import date, datetime, timedelta
from typing import Any

import polars as pl

# Delta has no unsigned integers, but its readers take them as the next wider type.
_NAMES = {
    "Boolean": "boolean",
    "Int8": "byte",
    "Int16": "short",
    "Int32": "integer",
    "Int64": "long",
    "UInt8": "short",
    "UInt16": "integer",
    "UInt32": "long",
    "Float32": "float",
    "Float64": "double",
    "String": "string",
    "Categorical": "string",
    "Binary": "binary",
    "Date": "date",
}
_STAND_INS: dict[str, Any] = {
    "Duration": pl.Int64,
    "UInt64": pl.Decimal(20, 0),
    "Float16": pl.Float32,
    **dict.fromkeys(("Int128", "UInt128"), pl.Decimal(38, 0)),
    **dict.fromkeys(("Time", "Enum", "Null"), pl.String),
}
# As in Delta's own writers. Longer text would only fill the log.
_INDEXED_COLUMNS, _INDEXED_CHARACTERS = 32, 32


def for_delta(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Convert what Delta cannot read as it is stored. A duration becomes microseconds."""
    schema = rows.collect_schema()
    return rows.select(
        pl.nth(place).cast(_converted(dtype, False)).cast(_converted(dtype, True)).alias(name)
        for place, (name, dtype) in enumerate(zip(_apart(schema), schema.values(), strict=True))
    )


def delta_schema(schema: pl.Schema) -> dict[str, Any]:
    """``schema`` is that of ``for_delta``."""
    return _described(pl.Struct(schema))


def statistics(rows: pl.LazyFrame) -> str:
    found: dict[str, Any] = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    first = rows.select(pl.nth(range(min(len(rows.collect_schema()), _INDEXED_COLUMNS)))).collect()
    for values in (each for each in first if not each.dtype.is_nested()):
        found["nullCount"][values.name] = values.null_count()
        if bounds := _bounds(values):
            found["minValues"][values.name], found["maxValues"][values.name] = bounds
    return json.dumps({"numRecords": len(first), **found})


def _bounds(values: pl.Series) -> tuple[Any, Any] | None:
    dtype = values.dtype
    if dtype in (pl.Boolean, pl.Binary) or dtype.is_decimal() or not values.count():
        return None
    if dtype.is_float():
        ends: Any = values.nan_min(), values.nan_max()
        return ends if all(map(math.isfinite, ends)) else None
    if dtype.is_temporal():
        if getattr(dtype, "time_zone", None):
            values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        if not values.dt.year().is_between(1000, 9998).all():
            return None
        ends = values.min(), values.max() + timedelta(microseconds=999)  # type: ignore[operator]
        return _written(ends[0], dtype), _written(ends[1], dtype)
    if dtype.is_integer():
        return values.min(), values.max()
    ends = (text := values.cast(pl.String)).min(), text.max()
    return ends if max(map(len, ends)) <= _INDEXED_CHARACTERS else None


def _written(moment: date, dtype: pl.DataType) -> str:
    if not isinstance(moment, datetime):
        return moment.isoformat()
    return moment.isoformat(timespec="milliseconds") + "Z" * bool(getattr(dtype, "time_zone", None))


def _apart(names: pl.Schema) -> list[str]:
    """Delta takes ``x`` and ``X`` for one name, so the later gets underscores."""
    taken, result = {name.lower() for name in names}, dict[str, str]()
    for name in names:
        while name.lower() in result or (name not in names and name.lower() in taken):
            name += "_"
        result[name.lower()] = name
    return list(result.values())


def _converted(dtype: Any, is_final: bool) -> Any:
    kind = dtype.base_type().__name__
    if kind == "Datetime" and dtype.time_unit == "ns":
        return pl.Datetime("us", dtype.time_zone)
    if kind == "Duration" and not is_final:
        return pl.Duration("us")
    if kind in ("List", "Array"):
        return pl.List(_converted(dtype.inner, is_final))
    if kind == "Struct":
        return pl.Struct({f.name: _converted(f.dtype, is_final) for f in dtype.fields})
    return _STAND_INS.get(kind, dtype)


def _described(dtype: Any) -> Any:
    kind = dtype.base_type().__name__
    if kind == "Datetime":
        return "timestamp" if dtype.time_zone else "timestamp_ntz"
    if kind == "Decimal":
        return f"decimal({dtype.precision},{dtype.scale})"
    if kind == "List":
        return {"type": "array", "elementType": _described(dtype.inner), "containsNull": True}
    if kind == "Struct":
        fields = [
            {"name": f.name, "type": _described(f.dtype), "nullable": True, "metadata": {}}
            for f in dtype.fields
        ]
        return {"type": "struct", "fields": fields}
    return _NAMES[kind]
