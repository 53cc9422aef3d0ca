"""``delete``: removing entities from a feature set, and with ``--purge`` from every version."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from latentab.base.errors import DamageError, InputError, Warn
from latentab.data.kinds import as_text, kind_of
from latentab.data.spelling import respelled
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import FeatureSet, Version
from latentab.feature_store.publishing import ConflictError
from latentab.feature_store.scanning import pick, scan_in_place
from latentab.pipeline.commands.purge import REMAINS, IncompletePurgeError, purge, quoted_in_records
from latentab.pipeline.forgetting.scrubbing import Scrubber
from latentab.pipeline.forgetting.traces import Traces
from latentab.pipeline.request import config_for, open_input
from latentab.pipeline.state.scratch import clear_abandoned
from latentab.pipeline.state.work import Work, publishing_work
from latentab.pipeline.steps.announce import announce
from latentab.pipeline.steps.forget import publish_without
from latentab.pipeline.stored.column_types import retyped
from latentab.readers.source import blaming
from latentab.tracking.backend import check_reachable

log = logging.getLogger("latentab")


def delete(
    home: Path, name: str, keys: str, overrides: Mapping[str, Any], purging: bool, undo: bool
) -> dict[str, Any]:
    """It is safe to repeat, and completes what an interrupted call left."""
    feature_set = FeatureSet.existing(home, name)
    base = feature_set.find(feature_set.current() or feature_set.numbers()[-1])
    before = _deleted(feature_set, undo)
    ids, stored = _read_ids(base, keys, overrides, before)
    exactly = any(getattr(step, "exact_keys", False) for step in base.manifest.settings.derive)

    def changed(deleted: Deleted) -> Deleted:
        return deleted.undoing(ids) if undo else deleted.adding(ids, stored, exactly)

    is_theirs = changed(before).among(ids.name, stored)
    if not undo and is_theirs.all():
        raise InputError(f"{keys} names every entity of {name!r}, which would leave it no rows.")
    check_reachable(home)
    with publishing_work(home, name, resumable=False) as work:
        with feature_set.storage.lock():  # first, so that no later version can hold them
            changed(_deleted(feature_set, undo, log.warning)).save(feature_set)
        if undo:
            return {"name": name, "entities": len(ids), "undone": True}
        published, scrubber = _publish(work, purging)
        summary = announce(home, feature_set, published or feature_set.current() or base.number)
        purged, kept = purge(work, scrubber) if purging else ([], [])
    if purging:
        clear_abandoned(home, name)
        spellings = pl.concat([as_text(ids), as_text(stored.filter(is_theirs))]).unique()
        if kept := kept + quoted_in_records(home, spellings):
            raise IncompletePurgeError(kept)
    n_found = stored.filter(is_theirs).n_unique()
    if (n_absent := len(ids) - n_found) > 0:
        log.warning(
            "%s of the %s entities are not in version %d. They are kept out from now on too.",
            *(f"{n:,}" for n in (n_absent, len(ids))),
            base.number,
        )
    removed = feature_set.version(published).manifest.data.removed if published else 0
    older = "older versions and MLflow still hold their rows; --purge removes those too"
    return summary | {
        "entities": len(ids),
        "removed": removed,
        "skipped": not published,
        "purged": purged,
        "remains": REMAINS if purging else [older, *REMAINS],
    }


def _read_ids(
    base: Version, keys: str, overrides: Mapping[str, Any], before: Deleted
) -> tuple[pl.Series, pl.Series]:
    """Return the distinct ids in the file, and the version's id column."""
    manifest = base.manifest
    config = config_for(manifest, keys, overrides)
    if (column := config.group if config.groups.collapse else config.id or config.group) is None:
        raise InputError(
            f"{manifest.name!r} was made without --id or --group, so it has no entities to delete."
        )
    given = open_input(config, manifest.types)
    given.require(column, "which names the entities to delete")
    with base.explaining_damage():
        stored = pick(scan_in_place(base), [column], manifest.label).collect()
    with blaming(given.label):
        ids = given.read([column]).to_series()
        if kind_of(stored.dtypes[0]) == "text":
            known, gone = as_text(stored.to_series()), ids.filter(before.among(column, ids))
            ids = respelled(ids, pl.concat([known, as_text(gone)]))
        ids = retyped(ids.to_frame(), stored.schema).to_series().unique()
        if not len(ids := ids.filter(as_text(ids).is_not_null())):
            raise InputError(f"column {column!r} names no entity.")
    return ids, stored.to_series()


def _deleted(feature_set: FeatureSet, undo: bool, warn: Warn = lambda message: None) -> Deleted:
    try:
        return Deleted.of(feature_set)
    except DamageError:
        if undo:
            raise
        warn("the list of deleted entities was damaged, and now holds only these.")
        return Deleted()


def _publish(work: Work, purging: bool) -> tuple[int | None, Scrubber]:
    feature_set = work.feature_set
    while True:
        current = [feature_set.version(n) for n in filter(None, [feature_set.current()])]
        traces = Traces.find(
            feature_set.versions() if purging else current, Deleted.of(feature_set)
        )
        scrubber = Scrubber(traces, work.new_folder("scrubbed"), messages=purging)
        if not current:
            return None, scrubber
        with suppress(ConflictError):
            return publish_without(work, current[0], scrubber), scrubber
