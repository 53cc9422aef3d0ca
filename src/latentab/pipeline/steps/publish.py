"""The publish step: add the staged version to the store."""

import logging
from contextlib import suppress
from functools import partial

from latentab.base.errors import InputError
from latentab.feature_store import publishing
from latentab.feature_store.layout import Version
from latentab.pipeline.state.pending import changing_pending
from latentab.pipeline.steps.catch_up import publish_caught_up
from latentab.pipeline.steps.decide import held_back
from latentab.pipeline.steps.snapshot import Snapshot
from latentab.pipeline.steps.stage import Staged
from latentab.pipeline.steps.track import Tracked

log = logging.getLogger("latentab")


def publish(snapshot: Snapshot, staged: Staged, tracked: Tracked) -> int:
    """Return the new version's number.

    If someone has promoted or rolled back a version during the run, their choice stands, and the
    new version is held back. If another machine has only added rows, it catches up with them.
    """
    feature_set, description = staged.work.feature_set, staged.description
    promotion, add = description.promotion, partial(publishing.publish, feature_set, staged.files)
    if not (promotion and promotion.promoted):
        return add(description, tracked.record, promote=False)
    with suppress(publishing.ConflictError):
        return add(description, tracked.record, replaces=snapshot.current or publishing.NO_VERSION)
    current, base = feature_set.find(None), snapshot.base
    reason = f"Version {current.number} was made current while this one was being trained."
    held = description.replace(promotion=held_back(reason), shortfall=0)
    number = add(held, tracked.record, promote=False)
    with changing_pending(feature_set) as pending:
        pending.unregistered.append(number)
    try:
        while base and _builds_on(current := feature_set.find(None), base):
            with suppress(publishing.ConflictError):
                fitted = feature_set.version(number)
                return publish_caught_up(staged.work, fitted, current, current, False, promotion)
    except InputError as error:
        log.warning("%s", error)
    return number


def _builds_on(current: Version, base: Version) -> bool:
    is_later = current.number > base.number
    return is_later and current.manifest.encoder_version == base.manifest.encoder_version
