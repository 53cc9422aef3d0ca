"""``join``: the point-in-time join, from a file of events to a Parquet file."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from latentab.base.errors import InputError
from latentab.config.fields import parse
from latentab.config.loading import with_overrides
from latentab.config.sections import CsvSettings
from latentab.feature_store.joining import point_in_time
from latentab.feature_store.layout import Version
from latentab.pipeline.commands.out_file import writing_to
from latentab.places.paths import Place, absolute
from latentab.readers.source import blaming, open_source

log = logging.getLogger("latentab")


def join_file(
    home: Path,
    version: Version,
    data: str,
    out: Place,
    overrides: Mapping[str, Any],
    on: Sequence[str],
    at: str,
    **options: Any,
) -> dict[str, Any]:
    if other := [key for key in overrides if not key.startswith("csv.")]:
        raise InputError(f"only csv.* can be set here, not {other[0]}.")
    csv = parse(CsvSettings, with_overrides({}, overrides).get("csv", {}), "csv")
    source, manifest = open_source(data, csv, on, expected=[at]), version.manifest
    for note in source.notes:
        log.warning("%s", note)
    with writing_to(out, home, [data, *manifest.settings.places]) as draft:
        events = source.read()
        with blaming(source.label), version.explaining_damage():
            joined = point_in_time(version, events, on, at, **options)
        added = joined.named_apart_from(events.columns)
        events.hstack(added).write_parquet(draft)
    for message in joined.warnings:
        log.warning("%s", message)
    return {
        "name": manifest.name,
        "version": manifest.version,
        "path": absolute(out),
        "n_rows": len(events),
        "matched": joined.n_matched,
        "columns": added.columns,
        "warnings": joined.warnings,
    }
