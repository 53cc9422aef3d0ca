"""The match step: find the rows that are new or changed, or that a change in the inputs reaches."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.config import Roles
from latentab.data.identity import row_hashes
from latentab.data.kinds import as_text
from latentab.data.target import Target
from latentab.derived.groups import missing_members, with_sizes
from latentab.derived.history.fitted import History
from latentab.derived.reach import reached, with_their_groups
from latentab.derived.rows import DerivedRows
from latentab.feature_store.manifest import InputRecord
from latentab.pipeline.request import check_text
from latentab.pipeline.state.result import StepResult, Warnings, files_in_step
from latentab.pipeline.stored.changes import NEW, Changes
from latentab.pipeline.stored.column_types import in_stored_types, outgrown_types
from latentab.pipeline.stored.labels import without_unmatched
from latentab.pipeline.stored.merging import overlaid, replaced, rows_at, widened
from latentab.pipeline.update.read import Arrival, Unchanged
from latentab.readers.source import Source, blaming, open_source

log = logging.getLogger("latentab")


@dataclass(frozen=True)
class Matched(StepResult):
    changes: Changes
    types: dict[str, pl.DataType]
    """As for ``Arrival``, now that the derived columns are known too."""
    inputs: list[InputRecord]
    labels_only: bool
    """Whether nothing but labels changes, so that no row needs to be embedded."""
    silences: dict[str, float]
    """How long each log has been silent, for the monitor."""
    n_same: int


def match(arrival: Arrival, roles: Roles) -> Matched | Unchanged:
    """Return ``Unchanged`` if the version has these rows already, and the same inputs."""
    base, derivation, warn = arrival.base, arrival.loaded.derivation, Warnings()
    folder, source, inputs = arrival.work.new_folder("match"), arrival.source, arrival.inputs
    has_own_past = any(history.is_own_past for history in derivation.histories)
    labels_only = arrival.labels_only and not (has_own_past or arrival.has_new_inputs)
    types, derived = arrival.types, None
    with blaming(arrival.label):
        if not arrival.labels_only:
            if problem := missing_members(inputs, source, derivation.grouped_by):
                raise InputError(f"{problem} If members have really gone, use run.")
            if derivation.group:
                derived = _collapsed(arrival, roles, warn)
                types = types | outgrown_types(base, types, source := derived.one_per_group())
                source = in_stored_types(source, types, folder / "typed")
        changes = Changes.find(base, source, roles.stored_key, arrival.are_new)
        n_same = changes.n_same
        if arrival.labels_only:
            changes = without_unmatched(changes, roles.stored_key, warn)
        if derivation and not (derivation.group or labels_only):
            changes, derived, types = _derived(arrival, changes, folder, warn)
        if not (changes.n_added or changes.n_changed or arrival.has_new_inputs):
            return Unchanged(n_same)
        _check_labels(arrival.loaded.model.target, arrival.source, warn)
        if not labels_only:
            check_text(changes.given, arrival.loaded.model.preprocessor.columns.names)
    inputs = derived.inputs if derived else inputs
    if not arrival.labels_only:
        inputs = with_sizes(inputs, arrival.source, derivation.grouped_by)
    derivation.save(files := files_in_step(folder))
    inputs.save(files)
    records, silences = inputs.records(arrival.loaded.inputs), derived.silences() if derived else {}
    return Matched(
        arrival.work, folder, warn, changes, types, records, labels_only, silences, n_same
    )


def _collapsed(arrival: Arrival, roles: Roles, warn: Warnings) -> DerivedRows:
    if arrival.has_new_inputs:
        warn(
            "a side table has changed, but only the groups that were sent get its new values, "
            "since the store does not hold the other groups' members."
        )
    derived = DerivedRows.of(arrival.loaded.derivation, arrival.source, arrival.inputs, warn)
    derived.check_groups(roles.target, warn)
    return derived


def _derived(
    arrival: Arrival, changes: Changes, folder: Path, warn: Warnings
) -> tuple[Changes, DerivedRows, dict[str, pl.DataType]]:
    """Derive the columns of the rows that may differ, and return the changes with those."""
    base, derivation, before = arrival.base, arrival.loaded.derivation, arrival.loaded.inputs
    stored, names = open_source(base.data), base.manifest.columns.source
    types, marked = {name: arrival.types[name] for name in names}, np.zeros(stored.n_rows, bool)
    # A group comes whole, so its rows that have not changed are needed too.
    is_sent = (
        changes.places >= 0
        if derivation.grouped_by and not arrival.labels_only
        else changes.differs
    )
    sent, given = changes.places[is_sent], changes.given.take(is_sent)
    added, marked[sent] = _added(changes, types, folder / "added"), True
    more = reached(derivation, before, arrival.inputs, stored) | (marked & arrival.labels_only)
    while True:  # a row's new flag or own past reaches further rows in turn
        marked |= with_their_groups(derivation, more, stored)
        old = rows_at(base, places := np.flatnonzero(marked), arrival.types)
        rows, own = old[:, : len(names)], places.searchsorted(sent)
        rows = replaced(rows, own, overlaid(rows[own], given))
        both = replace(
            added, rows=pl.concat([rows.lazy(), added.rows]), n_rows=len(rows) + added.n_rows
        )
        derived = DerivedRows.begun(
            derivation, both, arrival.inputs, (notes := list[str]()).append, Source.of(old, "")
        )
        if not (
            more := reached(derivation, arrival.inputs, derived.inputs, stored) & ~marked
        ).any():
            break
    for note in notes:
        warn(note)
    _check_logs(arrival, derived, stored, warn)
    log.info("Computing the derived columns of %s rows", f"{both.n_rows:,}")
    table = (derived := derived.finished()).members
    all_types = arrival.types | outgrown_types(base, arrival.types, table)
    table = in_stored_types(table, all_types, folder / "typed")
    now = table.rows.head(len(old)).collect()
    differs = np.append(row_hashes(now) != row_hashes(old), np.zeros(added.n_rows, bool))
    places = np.append(places, np.full(added.n_rows, NEW))
    return Changes(table, places, differs, changes.sent), derived, all_types


def _added(changes: Changes, types: dict[str, pl.DataType], folder: Path) -> Source:
    folder.mkdir()
    for position, rows in enumerate(changes.given.marked_batches(changes.added)):
        widened(rows, types).write_parquet(folder / f"{position:06}.parquet", compression="lz4")
    return open_source(folder, label=changes.given.label)


def _check_logs(arrival: Arrival, derived: DerivedRows, stored: Source, warn: Warnings) -> None:
    derived.check_logs()
    for definition in (own for own in derived.derivation.histories if not own.is_own_past):
        history = History(definition, arrival.inputs)
        before = arrival.loaded.inputs.of(definition.input)
        history.check_events(new := history.log.differences(before), warn)
        if new:
            keys = pl.concat(map(definition.keys_of, (stored, derived.members)))
            history.check_keys(keys, new, warn)
        if history.log.origin != before.origin:
            history.matched_share(definition.place(stored), arrival.label)


def _check_labels(target: Target | None, given: Source, warn: Warnings) -> None:
    if target and target.classes and target.column in given.schema:
        labels = given.read([target.column]).to_series()
        unknown = as_text(labels).filter(np.isnan(target.encode(labels))).drop_nulls()
        if len(unknown):
            examples = quoted(unknown.unique(maintain_order=True))
            warn(f"column {target.column!r} has a new class in {len(unknown):,} rows: {examples}.")
