"""The read step: copy the incoming rows, in the columns and types that the version stores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from latentab.config import RunConfig
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import scan
from latentab.loaded_version import LoadedVersion
from latentab.pipeline.request import load_version, open_input
from latentab.pipeline.state.work import Work
from latentab.pipeline.steps.snapshot import InputCopy, copy_input
from latentab.pipeline.stored.column_types import in_stored_types, outgrown_types, without_extras
from latentab.pipeline.stored.labels import holds_only_labels
from latentab.readers.source import blaming, fingerprint_of


@dataclass(frozen=True)
class Batch(InputCopy):
    base: Version
    """The version that the rows are added to."""
    loaded: LoadedVersion
    types: dict[str, pl.DataType]
    """The types in which the new version will store the source and derived columns."""
    labels_only: bool
    """Whether the rows have only a key and a label, which is added to a stored row."""


def read(
    work: Work, base: Version, config: RunConfig, overrides: Mapping[str, Any]
) -> Batch | None:
    """Return None if the version was made from the same files, read in the same way."""
    manifest = base.manifest
    source = open_input(config, manifest.types)
    new_side_table = any(key.startswith("derive.") for key in overrides)
    read_alike = config.csv == manifest.settings.csv and not new_side_table
    if read_alike and fingerprint_of(source.files) == manifest.data.fingerprint:
        return None
    loaded, stored = load_version(base, config, overrides), scan(base.parts).collect_schema()
    types = {name: stored[name] for name in (*manifest.columns.source, *manifest.columns.derived)}
    if labels_only := holds_only_labels(source, config, manifest.columns.source):
        for column in config.stored_key:
            source.require(column, "which is needed to find each label's row")
    else:
        loaded.require_columns(source, repr(manifest.name))
        for column in config.key_columns:
            source.require(column, f"which {manifest.name!r} needs")
    source, folder = without_extras(source, manifest.columns.source), work.new_folder("read")
    with blaming(source.label):
        types |= outgrown_types(base, types, source)
        source = in_stored_types(source, types, folder / "typed")
    data = copy_input(source, config, folder)
    return Batch(work, folder, [], config.data, data, base, loaded, types, labels_only)
