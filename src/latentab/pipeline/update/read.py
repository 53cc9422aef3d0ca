"""The read step: pin the logs and side tables, and copy the rows in the version's own types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from latentab.applying.loaded_version import LoadedVersion
from latentab.config import RunConfig
from latentab.databases.cursors import Mark, Resume
from latentab.databases.exports import one_snapshot
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import scan
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.description import Input
from latentab.inputs.pinning import Since, pin, resumable
from latentab.pipeline.forgetting.incoming import without_deleted
from latentab.pipeline.question import changed_rows, may_be_behind
from latentab.pipeline.request import load_version, open_input
from latentab.pipeline.state.result import Warnings
from latentab.pipeline.state.work import Work
from latentab.pipeline.steps.snapshot import InputCopy, copy_input
from latentab.pipeline.stored.column_types import (
    in_stored_spelling,
    in_stored_types,
    outgrown_types,
    without_extras,
)
from latentab.pipeline.stored.inputs import as_now, since
from latentab.pipeline.stored.labels import holds_only_labels
from latentab.places.paths import absolute
from latentab.readers.fetching import fingerprint_of
from latentab.readers.source import blaming


@dataclass(frozen=True)
class Arrival(InputCopy):
    base: Version
    """The version that the rows are added to."""
    loaded: LoadedVersion
    types: dict[str, pl.DataType]
    """The types in which the new version will store the source and derived columns."""
    labels_only: bool
    """Whether the rows have only a key and a label, which is added to a stored row."""
    inputs: PinnedInputs
    """As they are now. ``loaded`` has the version's."""
    has_new_inputs: bool
    deleted_digest: str | None
    are_new: bool | None
    """Without a key: whether rows that equal stored ones are new, if that is known."""


@dataclass(frozen=True)
class Unchanged:
    """What a step returns if there is nothing to publish."""

    n_same: int
    """How many of the given rows the version holds already."""


def read(
    work: Work, base: Version, config: RunConfig, overrides: Mapping[str, Any]
) -> Arrival | Unchanged:
    """Return ``Unchanged`` if the version was made from the same files, read in the same way."""
    deleted = Deleted.of(work.feature_set)
    base.check()
    if config.label:
        overrides = {**overrides, f"derive.{config.asked_step.name}.table": config.data}
    loaded, folder = load_version(base, config), work.new_folder("read")
    known = since(base, deleted, folder / "kept")
    wanted = as_now(loaded.derivation.sources, known.inputs, config, overrides)
    resumed, data = resumable(wanted, known), base.manifest.data
    places = [str(each.table) for each in wanted]
    if not config.label:
        is_same = data.location == absolute(config.data) and base.manifest.deleted == deleted.digest
        resumed.pop(absolute(config.data), None)
        if data.cursor and is_same and data.location not in places:
            resumed[data.location] = Resume(Mark(**data.cursor))
    with one_snapshot([config.data, *places], resumed):
        return _read(work, folder, base, loaded, wanted, known, config)


def _read(
    work: Work,
    folder: Path,
    base: Version,
    loaded: LoadedVersion,
    wanted: Sequence[Input],
    known: Since,
    config: RunConfig,
) -> Arrival | Unchanged:
    manifest, deleted, warn, scratch = base.manifest, known.deleted, Warnings(), folder / "pinning"
    source = None if config.label else open_input(config, manifest.types)
    inputs = pin(wanted, known, scratch, warn).with_gathered(known.inputs)
    has_new_inputs = inputs.differs_from(loaded.inputs)
    read_alike = config.csv == manifest.settings.csv and manifest.deleted == deleted.digest
    if source is None:
        is_resent = not may_be_behind(base)
        if read_alike and is_resent and not has_new_inputs:
            return Unchanged(manifest.n_rows)
        source = changed_rows(base, loaded.derivation, known.inputs, inputs, config.data)
    else:
        is_resent = fingerprint_of(source.files) == manifest.data.fingerprint
    if read_alike and is_resent and not has_new_inputs:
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
    state = (
        types,
        labels_only,
        inputs,
        has_new_inputs,
        deleted.digest,
        config.are_new(is_resent),
    )
    return Arrival(work, folder, warn, config.data, data, base, loaded, *state)
