"""A Delta log over the current version's Parquet files, for readers that have no latentab.

It follows ``current.json``, and the store itself never reads it.
"""

import json
import logging
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from latentab.base.errors import quoted
from latentab.places.bucket import Bucket

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger("latentab")
DELTA = "delta"
# Delta has no unsigned integers, so each becomes the next wider type.
_TYPES = {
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
    "Null": "string",
    "Binary": "binary",
    "Date": "date",
}


def write_delta_log(bucket: Bucket, sizes: Mapping[str, int]) -> None:
    """Make the Delta table hold exactly these objects, in one commit."""
    import polars as pl
    from deltalake import DeltaTable, Schema
    from deltalake.exceptions import DeltaError
    from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

    url, options, now = bucket.location(DELTA), bucket.options, int(time.time() * 1000)
    wanted = {key.removeprefix(f"{DELTA}/"): size for key, size in sizes.items()}

    def added(present: set[str]) -> list[Any]:
        new = (name for name in wanted if name not in present)
        return [AddAction(name, wanted[name], {}, now, True, "{}") for name in new]

    try:
        first = bucket.location(next(iter(sizes)))
        types = pl.scan_parquet(first, glob=False, storage_options=options or None).collect_schema()
        fields = {name: _field(name, dtype) for name, dtype in types.items()}
        described = {"type": "struct", "fields": list(filter(None, fields.values()))}
        schema = Schema.from_json(json.dumps(described))
        exists = DeltaTable.is_deltatable(url, options)
        table = DeltaTable(url, storage_options=options) if exists else None
        if table is None or table.schema() != schema:
            if lacking := [name for name, field in fields.items() if field is None]:
                log.warning(
                    "Delta has no type for %s, so the Delta table at %s lacks them. Read the files "
                    "that current.json lists to get every column.",
                    quoted(lacking),
                    url,
                )
            create_table_with_add_actions(
                url, schema, added(set()), "overwrite", storage_options=options
            )
            return
        present = {"/".join(uri.split("/")[-2:]) for uri in table.file_uris()}
        removed = [RemoveAction(name, True, now) for name in sorted(present - set(wanted))]
        if actions := [*removed, *added(present)]:
            table.create_write_transaction(actions, "append", schema)
    except (DeltaError, OSError, pl.exceptions.PolarsError) as error:
        # The libraries' messages may quote a server's answer, and that may quote a key.
        raise ConnectionError(f"cannot write to {url} ({type(error).__name__}).") from None


def _field(name: str, dtype: "pl.DataType") -> dict[str, Any] | None:
    found = _delta_type(dtype)
    return found and {"name": name, "type": found, "nullable": True, "metadata": {}}


def _delta_type(dtype: Any) -> Any:
    kind = dtype.base_type().__name__
    if kind == "Datetime":
        return "timestamp" if dtype.time_zone else "timestamp_ntz"
    if kind == "Decimal":
        return f"decimal({dtype.precision},{dtype.scale})"
    if kind == "List" and (inner := _delta_type(dtype.inner)):
        return {"type": "array", "elementType": inner, "containsNull": True}
    if kind == "Struct" and all(fields := [_field(f.name, f.dtype) for f in dtype.fields]):
        return {"type": "struct", "fields": fields}
    return _TYPES.get(kind)
