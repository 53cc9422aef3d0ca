"""Removing old versions."""

from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from latentab.base.errors import DamageError, InputError
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.state import State, forget_removed, version_of_earlier_encoder


def unwanted_versions(
    feature_set: FeatureSet, keep: int, age: timedelta | None = None, batch: float = 0
) -> list[int]:
    """Return the versions that are neither among the last ``keep`` nor younger than ``age``.

    Also spared are the current version, pinned ones, the one that ``rollback --encoder`` needs, and
    a held one that is still waiting to be promoted. If the old versions are fewer than the share
    ``batch`` of the others, none is returned.
    """
    if keep < 1:  # the next number is counted from the latest, and none may be used twice
        raise InputError(f"--keep must be at least 1, got {keep}.")
    numbers, spared = feature_set.numbers(), {feature_set.current(), *State.of(feature_set).pinned}
    old = numbers[:-keep]
    if age is not None:
        limit = datetime.now(UTC) - age
        old = old[: bisect_left(old, limit, key=lambda number: _created(feature_set, number))]
    if len(set(old) - spared) < batch * (len(numbers) - len(old)):
        return []
    if old:
        spared |= {version_of_earlier_encoder(feature_set), _waiting(feature_set, numbers)}
    return [number for number in old if number not in spared]


def collect_garbage(
    feature_set: FeatureSet, keep: int, dry_run: bool = False, age: timedelta | None = None
) -> dict[str, Any]:
    """Remove the ``unwanted_versions``."""
    storage = feature_set.storage
    with storage.lock():
        numbers, removed = feature_set.numbers(), unwanted_versions(feature_set, keep, age)
        unwanted = list(map(feature_set.version, removed))
        freed = storage.bytes_freed([version.name for version in unwanted])
        if unwanted and not dry_run:
            earlier = version_of_earlier_encoder(feature_set)
            storage.remove(
                [name for version in unwanted for name in (version.report, version.name)]
            )
            forget_removed(feature_set, earlier)
    kept = sorted(set(numbers) - set(removed))
    return {"removed": removed, "kept": kept, "bytes": freed, "dry_run": dry_run}


def _waiting(feature_set: FeatureSet, numbers: list[int]) -> int | None:
    """Return the latest run, if it was held back and no newer encoder has been trained."""
    with suppress(DamageError):
        latest = feature_set.latest_encoder(numbers)
        if latest and latest.promotion and not latest.promotion.promoted:
            current = feature_set.current()
            in_use = current and feature_set.version(current).manifest.encoder_version
            return latest.version if in_use != latest.version else None
    return None


def _created(feature_set: FeatureSet, number: int) -> datetime:
    with suppress(DamageError):
        return datetime.fromisoformat(feature_set.version(number).manifest.created_at)
    return datetime.now(UTC)
