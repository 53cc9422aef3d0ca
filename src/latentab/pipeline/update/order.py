"""The order of an update's steps.

It is here and not in ``flows/`` because it also runs without Prefect, which takes longer to start
than most updates take.
"""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, Protocol, TypeVar

from latentab.config import RunConfig
from latentab.config.derive import SOURCE_SETTINGS
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import FeatureSet, Version
from latentab.feature_store.publishing import ConflictError
from latentab.feature_store.state import State
from latentab.pipeline.forgetting.scrubbing import Scrubber
from latentab.pipeline.forgetting.traces import Traces
from latentab.pipeline.question import with_stored_step_name
from latentab.pipeline.request import config_for
from latentab.pipeline.state.pending import Pending, changing_pending
from latentab.pipeline.state.work import Work, publishing_work
from latentab.pipeline.steps.announce import announce
from latentab.pipeline.steps.forget import publish_without
from latentab.pipeline.steps.validate import validate
from latentab.pipeline.update.embed import embed
from latentab.pipeline.update.match import match
from latentab.pipeline.update.monitor import monitor
from latentab.pipeline.update.read import Unchanged, read
from latentab.pipeline.update.stage import publish, stage, track
from latentab.tracking.backend import check_reachable

log = logging.getLogger("latentab")
P = ParamSpec("P")
R = TypeVar("R")


class AsStep(Protocol):
    """Wraps each step's function, for example in a Prefect task."""

    def __call__(self, function: Callable[P, R], /) -> Callable[P, R]: ...


def _plain(function: Callable[P, R], /) -> Callable[P, R]:
    return function


def update(
    home: Path,
    name: str,
    data: str,
    overrides: Mapping[str, Any],
    step: AsStep = _plain,
    scheduled: bool = False,
) -> dict[str, Any]:
    """Publish new and changed rows as a new version, and return what ``update --json`` prints.

    Args:
        scheduled: If drift calls for a retrain, record that for the refresh flow to act on.
    """
    feature_set = FeatureSet.existing(home, name)
    check_reachable(home)
    with publishing_work(home, name, resumable=False) as work:
        while True:
            try:
                published, n_same = _publish_changes(work, data, overrides, step, scheduled)
                break
            except ConflictError as error:
                log.warning("%s The rows are now added to that version.", error)
        version = feature_set.find(published)
        summary = step(announce)(home, feature_set, version.number)
    manifest, readings = version.manifest, version.manifest.monitor if published else []
    performance = manifest.performance if published else None
    return {
        **summary,
        "added": manifest.data.added if published else 0,
        "changed": manifest.data.changed if published else 0,
        "unchanged": n_same,
        "skipped": not published,
        "monitor": [reading.as_json() for reading in readings],
        "performance": performance.as_json() if performance else None,
        "retrain": any(reading.action == "retrain" for reading in readings),
    }


def refresh_overrides(feature_set: FeatureSet, config: RunConfig) -> dict[str, Any]:
    """Return the settings that a refresh takes from its config, and not from the version."""
    config = with_stored_step_name(config, feature_set)
    known = {name for name, _ in feature_set.find(None).manifest.settings.source_steps}
    tables = {
        f"derive.{name}.{key}": value
        for name, step in config.source_steps
        for key, value in step.model_dump(include={*SOURCE_SETTINGS}).items()
        if name in known and value
    }
    return (
        config.model_dump(mode="json", include={"append", "resent", "csv", "device", "monitor"})
        | tables
    )


def _publish_changes(
    work: Work, data: str, overrides: Mapping[str, Any], step: AsStep, scheduled: bool
) -> tuple[int | None, int]:
    """Return the new version's number, if there is one, and how many rows were stored already."""
    base = _current_without_deleted(work)
    config = config_for(base.manifest, data, overrides, monitored=True)
    if isinstance(arrival := step(read)(work, base, config, overrides), Unchanged):
        if config.append and not config.stored_key:
            log.warning("these files are what version %d was given, so none is added.", base.number)
        return None, arrival.n_same
    validated = step(validate)(arrival, config, arrival.labels_only)
    matched = step(match)(arrival, config)
    if matched.n_same and not config.stored_key:
        log.info(
            "%s rows equal stored ones, and count as sent again. If they are new, use --append.",
            f"{matched.n_same:,}",
        )
    if isinstance(matched, Unchanged):
        return None, matched.n_same
    written = step(embed)(arrival, matched, config)
    monitored = step(monitor)(arrival, matched, written, config)
    staged = step(stage)(arrival, validated, matched, written, monitored)
    tracked = step(track)(arrival, staged)
    if scheduled and monitored.wants_retrain:
        # Before publishing, since the next refresh will find no new rows and measure no drift.
        with changing_pending(work.feature_set) as pending:
            pending.retrain_wanted = True
    return step(publish)(arrival, staged, tracked), matched.n_same


def _current_without_deleted(work: Work) -> Version:
    """The current version holds deleted entities after a rollback, or if ``delete`` was killed."""
    feature_set = work.feature_set
    base, deleted = feature_set.find(None), Deleted.of(feature_set)
    State.of(feature_set), Pending.of(feature_set)  # damage must be found before any work
    if deleted and base.manifest.deleted != deleted.digest:
        scrubber = Scrubber(Traces.find([base], deleted), work.new_folder("scrubbed"), False)
        if number := publish_without(work, base, scrubber):
            announce(work.home, feature_set, number)
            return feature_set.version(number)
    return base
