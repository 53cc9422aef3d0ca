"""``promote`` and ``rollback``: making another version, or only its encoder, the current one."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from latentab.base.errors import DamageError, InputError
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import FeatureSet, Version
from latentab.feature_store.publishing import ConflictError
from latentab.feature_store.state import (
    State,
    remember_move,
    stand_in_for,
    version_before,
    version_of_earlier_encoder,
)
from latentab.pipeline.forgetting.scrubbing import Scrubber
from latentab.pipeline.forgetting.traces import Traces
from latentab.pipeline.state.work import Work, publishing_work
from latentab.pipeline.steps.announce import announce
from latentab.pipeline.steps.catch_up import publish_caught_up
from latentab.pipeline.steps.forget import publish_without
from latentab.pipeline.stored.newest import ahead_of, stamps
from latentab.pipeline.summary import summarise
from latentab.tracking.backend import check_reachable
from latentab.tracking.registry import set_alias

log = logging.getLogger("latentab")


def promote(
    home: Path, feature_set: FeatureSet, number: int | None, catches_up: bool | None = None
) -> dict[str, Any]:
    """Promote the given version, or roll back if it is None.

    By default the newest rows are kept if the encoder changes. Within one encoder, going back to
    earlier rows is the very purpose.
    """
    if catches_up:
        return _catch_up(home, feature_set, number)
    while (before := feature_set.current()) is not None:
        wanted = feature_set.find(version_before(feature_set) if number is None else number)
        keeps_rows = catches_up is None and _would_lose_rows(feature_set.version(before), wanted)
        if not (keeps_rows or _holds_deleted(wanted)):
            break
        check_reachable(home)
        try:
            with publishing_work(home, feature_set.name, resumable=False) as work:
                published = _publish_in_place_of(work, wanted, before, keeps_rows, number is None)
                if published is None:
                    break
                summary = announce(home, feature_set, published)
        except ConflictError as error:
            log.warning("%s It is tried again.", error)
            continue
        left = _left_behind(feature_set.version(before), feature_set.version(published))
        return summary | {"previous": before, "left_behind": left}
    return _move_current(home, feature_set, number)


def _would_lose_rows(current: Version, wanted: Version) -> bool:
    with suppress(DamageError):  # which may be why the user is moving away from it
        is_other = current.manifest.encoder_version != wanted.manifest.encoder_version
        if is_other and any((_left_behind(current, wanted) or {}).values()):
            current.check()
            return True
    return False


def _holds_deleted(version: Version) -> bool:
    deleted = Deleted.of(version.feature_set)
    return bool(deleted) and version.manifest.deleted != deleted.digest


def _publish_in_place_of(
    work: Work, wanted: Version, before: int, keeps_rows: bool, going_back: bool
) -> int | None:
    """Publish what ``wanted`` should be now. Return None if it can be current just as it is."""
    feature_set, published = work.feature_set, None
    if keeps_rows:
        current = feature_set.version(before)
        try:
            published = publish_caught_up(work, wanted, current, current, going_back, unites=True)
        except InputError as error:
            raise InputError(f"{error} To leave those rows behind, add --no-catch-up.") from error
    else:
        traces = Traces.find([wanted], Deleted.of(feature_set))
        scrubber = Scrubber(traces, work.new_folder("scrubbed"), False)
        published = publish_without(work, wanted, scrubber, before, going_back)
    if published and going_back:
        stand_in_for(feature_set, published, wanted.number)
    return published


def _move_current(home: Path, feature_set: FeatureSet, number: int | None) -> dict[str, Any]:
    """Make that very version current. If MLflow fails, nothing moves."""
    check_reachable(home)
    with feature_set.storage.lock():
        before = feature_set.current()
        version = feature_set.find(version_before(feature_set) if number is None else number)
        version.locations()  # readers must not be sent to a version that lacks a file
        State.of(feature_set)
        set_alias(home, version)
        remember_move(feature_set, version.number, version.manifest.encoder_version, number is None)
        feature_set.storage.make_current(version.number)
    left, warnings = None, []
    with suppress(DamageError):  # which may be why the user is moving away from it
        left = _left_behind(feature_set.version(before), version) if before else None
    if before and left and any(left.values()):
        warnings.append(_remedy(feature_set, before, version, left))
    for message in warnings:
        log.warning("%s", message)
    summary = summarise(feature_set, version)
    moved = {"previous": before, "left_behind": left, "warnings": summary["warnings"] + warnings}
    return summary | moved


def _catch_up(home: Path, feature_set: FeatureSet, number: int | None) -> dict[str, Any]:
    """Publish the newest rows under the given version's encoder, or if None the previous one."""
    if number is not None and feature_set.current() is None:
        return _move_current(home, feature_set, number)
    check_reachable(home)
    with publishing_work(home, feature_set.name, resumable=False) as work:
        while True:
            current = feature_set.find(None)
            try:
                published = _publish(work, current, number)
                break
            except ConflictError as error:
                log.warning("%s Its rows are now taken instead.", error)
        summary = announce(home, feature_set, published or current.number)
    return summary | {"previous": current.number, "left_behind": {"rows": 0, "corrections": 0}}


def _publish(work: Work, current: Version, number: int | None) -> int | None:
    """Return None if the current version has that encoder and those rows already."""
    feature_set, name = work.feature_set, work.name
    if (wanted := number or version_of_earlier_encoder(feature_set)) is None:
        raise InputError(
            f"{name!r} has no version left with an earlier encoder. 'latentab promote "
            f"{name}@VERSION --catch-up' takes the encoder of any version."
        )
    fitted, source = feature_set.find(wanted), current
    if wanted == current.number:  # a plain promote or rollback may have left rows behind
        previous = State.of(feature_set).previous.get(wanted)
        if previous not in feature_set.numbers():
            if previous is None or current.manifest.made_by == "catch-up":
                return None
            raise InputError(
                f"version {wanted} is current already, and gc has removed version {previous}, "
                "which was current before it. Send any rows that were left behind in an update."
            )
        source = feature_set.find(previous)
    if fitted.manifest.encoder_version == current.manifest.encoder_version:
        left = _left_behind(source if wanted == current.number else fitted, current)
        if left and not any(left.values()):
            return None
    return publish_caught_up(work, fitted, source, current, going_back=number is None)


def _left_behind(before: Version, after: Version) -> dict[str, int] | None:
    """Count what ``before`` has and ``after`` lacks, unless their rows cannot be matched."""
    if before.manifest.split.key != after.manifest.split.key:
        return None
    with before.explaining_damage():
        ours = stamps(before)
    with after.explaining_damage():
        rows, corrections = ahead_of(ours, stamps(after))
    return {"rows": int(rows.sum()), "corrections": int(corrections.sum())}


def _remedy(feature_set: FeatureSet, before: int, version: Version, left: dict[str, int]) -> str:
    name, encoder = feature_set.name, feature_set.version(before).manifest.encoder_version
    counts = (
        f"this leaves behind {left['rows']:,} rows and {left['corrections']:,} corrections that "
        f"version {before} has."
    )
    if encoder != version.manifest.encoder_version:
        return (
            f"{counts} To keep them under this encoder, run 'latentab promote "
            f"{name}@{version.number} --catch-up' now."
        )
    return (
        f"{counts} 'latentab promote {name}@{before}' brings them back. To go back to the previous "
        f"encoder and keep every row, run that and then 'latentab rollback {name} --encoder'."
    )
