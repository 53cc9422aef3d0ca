"""Work that is still owed to a feature set, kept so that a fault or a restart cannot lose it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from pydantic import Field

from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.state import StateFile


class Pending(StateFile):
    FILE = "pending.json"

    unregistered: list[int] = Field(default_factory=list)
    """Published versions that MLflow has not been told of yet."""
    retrain_wanted: bool = False
    """Whether a refresh has asked for a retrain, and no run has finished since."""
    retrain_started_at: datetime | None = None
    """When a refresh last started one."""

    unpurged: dict[str, str] = Field(default_factory=dict)
    """The runs that a purge could not reach, each with the tracking URI that it was logged to."""

    def next_retrain(self, cooldown: timedelta) -> datetime | None:
        """Return the time at which the cooldown ends, or None if a retrain may start now."""
        end = self.retrain_started_at and self.retrain_started_at + cooldown
        return end if end and end > datetime.now(UTC) else None


@contextmanager
def changing_pending(feature_set: FeatureSet) -> Iterator[Pending]:
    with feature_set.storage.lock():
        before = Pending.of(feature_set)
        yield (after := before.model_copy(deep=True))
        if after.model_dump() != before.model_dump():
            after.save(feature_set)
