"""``similar``: the stored rows whose embeddings are nearest to a given one's."""

import json
from typing import Any

import polars as pl

from latentab.applying.nearest import Neighbourhood
from latentab.feature_store.layout import Version


def similar_rows(version: Version, entity: str, count: int, at: str | None) -> dict[str, Any]:
    with version.explaining_damage():
        found = Neighbourhood.of(version, at).nearest(entity, count)
    found = found.with_columns(pl.col(pl.Binary).bin.encode("hex"))
    manifest, rows = version.manifest, json.loads(found.write_json())
    return {"name": manifest.name, "version": manifest.version, "id": entity, "rows": rows}
