"""The match step: derive the incoming rows' columns, and find which rows are new or changed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.kinds import as_text
from latentab.data.target import Target
from latentab.derived.derivation import Derivation
from latentab.errors import InputError, quoted
from latentab.pipeline.request import check_text
from latentab.pipeline.state.result import StepResult, Warnings, files_in_step
from latentab.pipeline.stored.changes import Changes
from latentab.pipeline.stored.column_types import in_stored_types, outgrown_types
from latentab.pipeline.stored.labels import without_unmatched
from latentab.pipeline.update.read import Batch
from latentab.readers.source import Source, blaming


@dataclass(frozen=True)
class Matched(StepResult):
    changes: Changes
    types: dict[str, pl.DataType]
    """As for ``Batch``, now that the derived columns are known too."""
    derivation: dict[str, Any] | None


def match(batch: Batch, config: RunConfig) -> Matched | None:
    """Return None if the version holds all of these rows already."""
    base, loaded, warn = batch.base, batch.loaded, Warnings()
    folder = batch.work.new_folder("match")
    with blaming(batch.label):
        derivation, table = _with_derived_columns(batch, config, warn)
        types = batch.types | outgrown_types(base, batch.types, table)
        given = in_stored_types(table, types, folder / "typed")
        changes = Changes.find(base, given, config.stored_key, base.manifest.columns.source)
        if batch.labels_only:
            changes = without_unmatched(changes, config.stored_key, warn)
        if not changes.n_added + changes.n_changed:
            return None
        _check_labels(loaded.model.target, given, warn)
        if not batch.labels_only:
            check_text(given, loaded.model.preprocessor.columns.names)
    derivation.save(files_in_step(folder).derived)
    described = derivation.describe() if derivation else None
    return Matched(batch.work, folder, warn, changes, types, described)


def _with_derived_columns(
    batch: Batch, config: RunConfig, warn: Warnings
) -> tuple[Derivation, Source]:
    """Return the derivation with what the rows add to it, and the rows as the store holds them."""
    if batch.labels_only:
        return batch.loaded.derivation, batch.source
    if problem := batch.loaded.derivation.missing_members(batch.source):
        raise InputError(f"{problem} If members have really gone, use run.")
    derived = batch.loaded.derive(batch.source, warn)
    derived.check_groups(config.target, warn)
    return derived.derivation, derived.one_per_group()


def _check_labels(target: Target | None, given: Source, warn: Warnings) -> None:
    if target and target.classes and target.column in given.schema:
        labels = given.read([target.column]).to_series()
        unknown = as_text(labels).filter(np.isnan(target.encode(labels))).drop_nulls()
        if len(unknown):
            examples = quoted(unknown.unique(maintain_order=True))
            warn(f"column {target.column!r} has a new class in {len(unknown):,} rows: {examples}.")
