"""The read step: copy the incoming rows, in the columns and types that the version stores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from latentab.config import RunConfig
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import scan
from latentab.loaded_version import LoadedVersion
from latentab.pipeline.forgetting.incoming import without_deleted
from latentab.pipeline.request import load_version, open_input, replaced_tables
from latentab.pipeline.state.result import Warnings
from latentab.pipeline.state.work import Work
from latentab.pipeline.steps.snapshot import InputCopy, copy_input
from latentab.pipeline.stored.column_types import (
    in_stored_spelling,
    in_stored_types,
    outgrown_types,
    without_extras,
)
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
    has_new_tables: bool
    """Whether a side table or a log differs from the version's. ``loaded`` has the new ones."""
    deleted_digest: str | None
    append: bool
    """As in the config, unless the version was given these very files."""


@dataclass(frozen=True)
class Unchanged:
    """What a step returns if there is nothing to publish."""

    n_same: int
    """How many of the given rows the version holds already."""


def read(
    work: Work, base: Version, config: RunConfig, overrides: Mapping[str, Any]
) -> Batch | Unchanged:
    """Return ``Unchanged`` if the version was made from the same files, read in the same way.

    Side tables and logs are read again, as they are now.
    """
    manifest = base.manifest
    source, deleted = open_input(config, manifest.types), Deleted.of(work.feature_set)
    base.check()
    loaded, folder, warn = load_version(base, config), work.new_folder("read"), Warnings()
    saved, same_deleted = loaded.derivation, manifest.deleted == deleted.digest
    paths = dict.fromkeys(saved.table_places) | replaced_tables(config, overrides)
    fresh = saved.reread(paths, folder, warn, anew=not same_deleted)
    loaded.derivation = fresh.without(deleted, folder / "kept")
    has_new_tables = not loaded.derivation.has_tables_of(saved)
    read_alike = config.csv == manifest.settings.csv and not has_new_tables and same_deleted
    is_resent = fingerprint_of(source.files) == manifest.data.fingerprint
    if read_alike and is_resent:
        return Unchanged(without_deleted(source, deleted).n_rows)
    stored = scan(base.parts).collect_schema()
    types = {name: stored[name] for name in (*manifest.columns.source, *manifest.columns.derived)}
    if labels_only := holds_only_labels(source, config, manifest.columns.source):
        for column in config.stored_key:
            source.require(column, "which is needed to find each label's row")
    else:
        loaded.require_columns(source, repr(manifest.name))
        for column in config.key_columns:
            source.require(column, f"which {manifest.name!r} needs")
    source = without_extras(source, manifest.columns.source)
    with blaming(source.label):
        source = in_stored_spelling(source, base, [*config.stored_key, config.target])
        types |= outgrown_types(base, types, source)
        source = in_stored_types(source, types, folder / "typed")
    data = copy_input(without_deleted(source, deleted), config, folder)
    state = types, labels_only, has_new_tables, deleted.digest, config.append and not is_resent
    return Batch(work, folder, warn, config.data, data, base, loaded, *state)
