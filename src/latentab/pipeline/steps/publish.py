"""The publish step: add the staged version to the store."""

from latentab.feature_store import publishing
from latentab.pipeline.steps.decide import held_back
from latentab.pipeline.steps.snapshot import Snapshot
from latentab.pipeline.steps.stage import Staged
from latentab.pipeline.steps.track import Tracked


def publish(snapshot: Snapshot, staged: Staged, tracked: Tracked) -> int:
    """Return the new version's number.

    If someone has promoted or rolled back a version during the run, their choice stands, and the
    new version is held back.
    """
    feature_set, description = staged.work.feature_set, staged.description
    if description.promotion and description.promotion.promoted:
        replaces = snapshot.current or publishing.NO_VERSION
        try:
            return publishing.publish(
                feature_set, staged.files, description, tracked.record, replaces=replaces
            )
        except publishing.ConflictError:
            reason = (
                f"Version {feature_set.current()} was made current by a promote or rollback while "
                "this one was being trained."
            )
            description = description.replace(promotion=held_back(reason), shortfall=0)
    return publishing.publish(feature_set, staged.files, description, tracked.record, promote=False)
