"""The monitor step: compare the new rows with those that the encoder was evaluated on."""

from dataclasses import dataclass

from latentab.config import RunConfig
from latentab.errors import BlockedError
from latentab.feature_store.manifest import Reading
from latentab.pipeline.state.result import Warnings
from latentab.pipeline.update.embed import Written
from latentab.pipeline.update.read import Batch
from latentab.validation.drift import Profile, judge, sentence


@dataclass(frozen=True)
class Monitored:
    readings: list[Reading]
    warnings: list[str]

    @property
    def wants_retrain(self) -> bool:
        return any(reading.action == "retrain" for reading in self.readings)


def monitor(batch: Batch, written: Written, config: RunConfig) -> Monitored:
    """Warn of each reading that is above its limit, or raise ``BlockedError`` if it blocks."""
    measured, warn = {}, Warnings()
    if batch.base.profile.exists():
        profile = Profile.load(batch.base.profile)
        measured = profile.measure(batch.loaded.model, written.sample(), config.monitor.ignore)
    measured["non_finite_share"] = {"": written.non_finite_share}
    readings = judge(measured, config.monitor)
    if blocking := [sentence(found) for found in readings if found["action"] == "block"]:
        raise BlockedError(
            f"{batch.label}: not published, since {' And '.join(blocking)}", readings
        )
    for found in readings:
        if found["action"]:
            warn(sentence(found))
    return Monitored([Reading(**found) for found in readings], warn)
