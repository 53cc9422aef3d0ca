"""Publishing the entity encoder's tables as lookup files, and asking them for neighbours."""

from dataclasses import replace
from typing import Any

import polars as pl

from latentab.data.kinds import as_text
from latentab.errors import InputError, did_you_mean
from latentab.feature_store.layout import VersionFolder, default_name
from latentab.learned.lookup import Lookup
from latentab.readers.source import Source

_WARNING = "These vectors have seen the labels of every training row."


def write_lookups(
    staged: VersionFolder,
    lookups: dict[str, Lookup],
    names: list[str],
    table: Source,
    spaces: list[str | None],
) -> dict[str, Any]:
    """Return the manifest's record of them. ``names`` are the embedding's columns, in order."""
    staged.lookups.mkdir()
    records, stems = {}, set()
    for position, (column, lookup) in enumerate(lookups.items()):
        stem = default_name(column)
        while stem.casefold() in stems:
            stem += f"-{position}"
        stems.add(stem.casefold())
        own, names = names[: lookup.size], names[lookup.size :]
        # In the source's own type, so that a join needs no cast.
        typed = table.read([column]).to_series().unique().drop_nulls()
        spelled = pl.DataFrame({"text": as_text(typed), "typed": typed}).unique("text")
        values = (
            lookup.values.alias("text")
            .to_frame()
            .join(spelled, on="text", how="left", maintain_order="left")
        )
        origin = {"label_exposed": True, "note": _WARNING}
        path = staged.lookups / f"{stem}.parquet"
        replace(lookup, values=values["typed"].alias(column)).write(
            path, own, {**origin, "spaces": spaces}
        )
        records[column] = {
            "file": path.relative_to(staged.path).as_posix(),
            "columns": own,
            "unknown": lookup.unknown.tolist(),
            **origin,
        }
    return records


def neighbours(version: VersionFolder, column: str, value: str, count: int) -> dict[str, Any]:
    manifest = version.manifest()
    label, records = f"{manifest['name']}@{manifest['version']}", manifest["lookups"]
    if not records:
        raise InputError(f"{label} has no lookups. They come from a run with --encoder entity.")
    if column not in records:
        raise InputError(f"{label} has no lookup for {column!r}. {did_you_mean(column, records)}")
    if count < 1:
        raise InputError(f"--top must be at least 1, got {count}.")
    nearest = Lookup.read(version.path / records[column]["file"])[0].nearest(value, count)
    return {
        "name": manifest["name"],
        "version": manifest["version"],
        "column": column,
        "value": value,
        "neighbours": nearest,
    }
