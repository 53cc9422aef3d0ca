"""The match step: derive the incoming rows' columns, and find which rows are new or changed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.kinds import as_text
from latentab.data.target import Target
from latentab.derived.rows import DerivedRows
from latentab.errors import InputError, quoted
from latentab.pipeline.request import check_text
from latentab.pipeline.state.result import StepResult, Warnings, files_in_step
from latentab.pipeline.stored.changes import Changes
from latentab.pipeline.stored.column_types import in_stored_types, outgrown_types
from latentab.pipeline.stored.history import merged_rows
from latentab.pipeline.stored.labels import without_unmatched
from latentab.pipeline.update.read import Batch, Unchanged
from latentab.readers.source import Source, blaming


@dataclass(frozen=True)
class Matched(StepResult):
    changes: Changes
    types: dict[str, pl.DataType]
    """As for ``Batch``, now that the derived columns are known too."""
    derivation: dict[str, Any] | None
    labels_only: bool
    """Whether nothing but labels changes, so that no row needs to be embedded."""
    silences: dict[str, float]
    """How long each log has been silent, for the monitor."""
    n_same: int


def match(batch: Batch, config: RunConfig) -> Matched | Unchanged:
    """Return ``Unchanged`` if the version has these rows already, and the same side tables."""
    base, loaded, warn = batch.base, batch.loaded, Warnings()
    folder, derivation = batch.work.new_folder("match"), batch.loaded.derivation
    whole = _affects_other_rows(batch, warn)
    labels_only, table, silences = batch.labels_only and not whole, batch.source, {}
    with blaming(batch.label):
        if not batch.labels_only and (problem := derivation.missing_members(batch.source)):
            raise InputError(f"{problem} If members have really gone, use run.")
        if whole:
            table, n_same = _with_stored_rows(batch, config, folder / "merged", warn)
            derivation = derivation.without_own_past()
        if not labels_only:
            derived = DerivedRows.replayed(derivation, table, warn)
            derived.check_groups(config.target, warn)
            for history in derivation.histories if batch.has_new_tables else ():
                if not history.is_own_past:
                    history.matched_share(history.place(derived.members), batch.label)
            derivation, table, silences = (
                derived.derivation,
                derived.one_per_group(),
                derived.silences(),
            )
        types = batch.types | outgrown_types(base, batch.types, table)
        given = in_stored_types(table, types, folder / "typed")
        changes = Changes.find(
            base,
            given,
            config.stored_key,
            base.manifest.columns.source,
            batch.append and not whole,
        )
        n_same = n_same if whole else changes.n_same
        if labels_only:
            changes = without_unmatched(changes, config.stored_key, warn)
        if not (changes.n_added or changes.n_changed or batch.has_new_tables):
            return Unchanged(n_same)
        _check_labels(loaded.model.target, batch.source, warn)
        if not labels_only:
            check_text(given, loaded.model.preprocessor.columns.names)
    derivation.save(files_in_step(folder).derived)
    described = derivation.describe() if derivation else None
    return Matched(
        batch.work, folder, warn, changes, types, described, labels_only, silences, n_same
    )


def _affects_other_rows(batch: Batch, warn: Warnings) -> bool:
    """Whether the derived columns of stored rows that were not sent must be made again."""
    derivation = batch.loaded.derivation
    if batch.has_new_tables and derivation.group:
        warn(
            "a side table has changed, but only the groups that were sent get its new values, "
            "since the store does not hold the other groups' members."
        )
        return False
    return batch.has_new_tables or any(history.is_own_past for history in derivation.histories)


def _with_stored_rows(
    batch: Batch, config: RunConfig, folder: Path, warn: Warnings
) -> tuple[Source, int]:
    """Return the source columns of every row that the new version will hold, and ``n_same``."""
    names = batch.base.manifest.columns.source
    changes = Changes.find(batch.base, batch.source, config.stored_key, names, batch.append)
    if batch.labels_only:
        changes = without_unmatched(changes, config.stored_key, warn)
    types = {name: batch.types[name] for name in names}
    return merged_rows(batch.base, changes, types, folder), changes.n_same


def _check_labels(target: Target | None, given: Source, warn: Warnings) -> None:
    if target and target.classes and target.column in given.schema:
        labels = given.read([target.column]).to_series()
        unknown = as_text(labels).filter(np.isnan(target.encode(labels))).drop_nulls()
        if len(unknown):
            examples = quoted(unknown.unique(maintain_order=True))
            warn(f"column {target.column!r} has a new class in {len(unknown):,} rows: {examples}.")
