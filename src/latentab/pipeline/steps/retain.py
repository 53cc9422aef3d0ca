"""Removing old versions together with what MLflow holds for them."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from mlflow import MlflowException

from latentab.base.errors import DamageError
from latentab.config.sections import RetentionSettings
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.upkeep import collect_garbage, unwanted_versions
from latentab.pipeline.state.work import publishing_work
from latentab.tracking.backend import check_reachable
from latentab.tracking.cleanup import Logged, free_artifacts

log = logging.getLogger("latentab")
# Removing any version reads every kept one's records, so they are removed in batches of this share.
_BATCH_SHARE = 0.1


def apply_retention(home: Path, feature_set: FeatureSet, settings: RetentionSettings) -> list[int]:
    """Return the versions that were removed. A fault is only a warning."""
    if settings.versions is None and settings.age is None:
        return []
    keep = settings.versions or 1
    try:
        if not unwanted_versions(feature_set, keep, settings.age, _BATCH_SHARE):
            return []
        removed = remove_with_artifacts(home, feature_set, keep, settings.age)["removed"]
    except (MlflowException, OSError) as error:
        log.warning("old versions could not all be removed (%s).", error)
        return []
    log.info("Removed %s old versions", f"{len(removed):,}")
    return removed


def remove_with_artifacts(
    home: Path, feature_set: FeatureSet, keep: int, age: timedelta | None = None
) -> dict[str, Any]:
    """As ``collect_garbage``. The versions go first, so none is ever left without its models."""
    check_reachable(home)
    with publishing_work(home, feature_set.name, resumable=False):
        logged = _logged(feature_set, unwanted_versions(feature_set, keep, age))
        result = collect_garbage(feature_set, keep, age=age)
        if removed := [logged[number] for number in result["removed"] if number in logged]:
            kept = _logged(feature_set, feature_set.numbers())
            free_artifacts(home, feature_set.name, removed, kept.values())
    return result


def _logged(feature_set: FeatureSet, numbers: Iterable[int]) -> dict[int, Logged]:
    found = {}
    for number in numbers:
        with suppress(DamageError):
            found[number] = Logged.of(feature_set.version(number).manifest)
    return found
