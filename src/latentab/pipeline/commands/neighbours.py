"""``neighbours``: the categories whose vectors are nearest to a given one."""

from typing import Any

from latentab.base.errors import InputError, did_you_mean
from latentab.feature_store.layout import Version
from latentab.learned.lookup import Lookup


def neighbours(version: Version, column: str, value: str, count: int) -> dict[str, Any]:
    manifest = version.manifest
    label, records = manifest.label, manifest.lookups
    if not records:
        raise InputError(f"{label} has no lookups. They come from a run with --encoder entity.")
    if column not in records:
        raise InputError(f"{label} has no lookup for {column!r}. {did_you_mean(column, records)}")
    if count < 1:
        raise InputError(f"--top must be at least 1, got {count}.")
    version.check(records[column].file)
    return {
        "name": manifest.name,
        "version": manifest.version,
        "column": column,
        "value": value,
        "neighbours": Lookup.read(version.file(records[column].file))[0].nearest(value, count),
    }
