"""``feast``: a Feast repository's definitions for a feature set.

They are written as text, since Feast needs an older pandas and so has an environment of its own.
"""

import logging
import re
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from latentab.base.errors import InputError, quoted
from latentab.data.kinds import as_datetime, as_number, kind_of
from latentab.feature_store.files import write_whole
from latentab.feature_store.joining import default_columns
from latentab.feature_store.layout import FeatureSet, Version
from latentab.feature_store.scanning import pick, scan
from latentab.pipeline.commands.out_file import check_out
from latentab.places.paths import is_url, local_path

log = logging.getLogger("latentab")

_WRITTEN = "_written_at"
_OPENING = (
    "# Written by 'latentab feast'. Run that again, and then 'feast apply', after a retrain.\n"
)
_TYPES = {
    **dict.fromkeys(("Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32"), "Int64"),
    **dict.fromkeys(("String", "Categorical", "Enum"), "String"),
    **{"Float32": "Float32", "Float64": "Float64", "Boolean": "Bool", "Binary": "Bytes"},
    "Datetime": "UnixTimestamp",
}
_SETTINGS = {
    "project": "latentab",
    "provider": "local",
    "registry": "data/registry.db",
    "online_store": {"type": "sqlite", "path": "data/online.db"},
    "entity_key_serialization_version": 3,
}
_DEFINITIONS = """\
from datetime import timedelta

from feast import Entity, FeatureService, FeatureView, Field, FileSource, ValueType, types
from feast.data_format import ParquetFormat

entity = Entity(name={entity!r}, join_keys=[{key!r}], value_type=ValueType.{key_type})
# Each encoder has a view of its own, so that the online store never mixes two embedding spaces.
view = FeatureView(
    name={view!r},
    entities=[entity],
    ttl=timedelta(0),
    source=FileSource(
        name={view!r} + "_rows",
        path={path!r},
        file_format=ParquetFormat(),
        timestamp_field={time!r},
        created_timestamp_column={written!r},
    ),
    schema=[
{fields}    ],
)
# Ask for this name, which stays the same through retrains.
service = FeatureService(name={service!r}, features=[view])
"""


def write_repository(home: Path, name: str, out: str) -> dict[str, Any]:
    """Only files that an earlier call wrote are replaced."""
    version = FeatureSet.existing(home, name).find(None)
    manifest, config = version.manifest, version.manifest.settings
    if not config.stored_key or is_url(out):
        raise InputError(
            f"{name!r} was made without --id, so Feast would have no entity to look up."
            if not config.stored_key
            else f"--out {out}: a Feast repository is a local folder."
        )
    check_out(folder := local_path(out).absolute(), home, ())
    key, time, service = config.stored_key[0], config.time or _WRITTEN, re.sub(r"\W", "_", name)
    path, view = folder / f"{service}_features.py", f"{service}_v{manifest.encoder_version}"
    if folder.is_file() or (path.exists() and not path.read_bytes().startswith(_OPENING.encode())):
        raise InputError(
            f"--out {out}: latentab did not write {path.name}, and will not replace it."
        )
    schema = scan(version.parts).collect_schema()
    if kind_of(schema[time]) == "number":
        raise InputError(f"Feast needs dates or timestamps, and {time!r} holds numbers.")
    names = [n for n in default_columns(manifest, [key]) if n != time]
    # Feast separates a view's name from a column's with a colon.
    left_out = [n for n in names if ":" in n or kind_of(schema[n]) in ("other", "empty")]
    names = [key, *(n for n in names if n not in left_out)]
    folder.mkdir(parents=True, exist_ok=True)
    place = version.storage.location("current")
    is_readable = schema[time] == pl.Datetime and all(_feast_type(schema[n]) for n in names)
    if is_copy := is_url(place) or not is_readable:
        place = str(copy := _copied(version, [*names, time, _WRITTEN], time, folder / service))
        schema = scan([copy]).collect_schema()
    fields = (f"        Field(name={n!r}, dtype=types.{_feast_type(schema[n])}),\n" for n in names)
    text = _DEFINITIONS.format(
        entity=f"{service}_entity",
        key=key,
        key_type=str(_feast_type(schema[key])).upper(),
        view=view,
        path=place,
        time=time,
        written=_WRITTEN if config.time else None,
        fields="".join(fields),
        service=service,
    )
    write_whole(path, (_OPENING + text).encode())
    if not (settings := folder / "feature_store.yaml").exists():
        settings.write_text(yaml.safe_dump(_SETTINGS, sort_keys=False))
    warnings = [f"Feast cannot serve {quoted(left_out)}, so they are left out."] * bool(left_out)
    for message in warnings:
        log.warning("%s", message)
    return {
        "name": name,
        "version": version.number,
        "path": str(folder),
        "view": view,
        "service": service,
        "columns": names[1:],
        "is_copy": is_copy,
        "warnings": warnings,
    }


def _feast_type(dtype: pl.DataType) -> str | None:
    return _TYPES.get(dtype.base_type().__name__)


def _copied(version: Version, names: list[str], time: str, stem: Path) -> Path:
    """Write the rows in types that Feast has. It has no dates and no decimals."""

    def converted(position: int, name: str, dtype: pl.DataType) -> pl.Expr:
        column = pl.nth(position)
        if dtype == pl.Date or (name == time and dtype != pl.Datetime):
            return column.map_batches(as_datetime, pl.Datetime("us"), is_elementwise=True)
        if _feast_type(dtype):
            return column
        if name == names[0]:
            return column.cast(pl.String)
        return column.map_batches(as_number, pl.Float64, is_elementwise=True)

    rows = pick(scan(version.parts), names, version.manifest.label)
    pairs = enumerate(rows.collect_schema().items())
    draft = stem.with_name(f".{stem.name}_rows.parquet")
    rows.select(converted(i, *pair) for i, pair in pairs).sink_parquet(draft)
    return draft.replace(draft.with_name(draft.name[1:]))
