"""The monitor step: compare the new rows, and the score on new labels, with those at training."""

import logging
from dataclasses import dataclass

from latentab.base.errors import BlockedError
from latentab.config import RunConfig
from latentab.feature_store.manifest import MonitorRecord, Performance
from latentab.pipeline.state.result import Warnings
from latentab.pipeline.update.embed import Written
from latentab.pipeline.update.match import Matched
from latentab.pipeline.update.performance import (
    describe_performance,
    drop_beyond_chance,
    measure_performance,
)
from latentab.pipeline.update.read import Arrival
from latentab.validation.drift import Profile, judge, sentence

log = logging.getLogger("latentab")


@dataclass(frozen=True)
class Monitored:
    readings: list[MonitorRecord]
    performance: Performance | None
    warnings: list[str]

    @property
    def wants_retrain(self) -> bool:
        return any(reading.action == "retrain" for reading in self.readings)


def monitor(arrival: Arrival, matched: Matched, written: Written, config: RunConfig) -> Monitored:
    """Warn of each reading that is above its limit, or raise ``BlockedError`` if it blocks."""
    measured, warn = {}, Warnings()
    if arrival.base.profile.exists() and (sample := written.sample()) is not None:
        profile = Profile.load(arrival.base.profile)
        measured = profile.measure(arrival.loaded.model, sample, config.monitor.ignore)
    measured["non_finite_share"] = {"": written.non_finite_share}
    if performance := measure_performance(arrival, written.newly_labelled(), config):
        log.info("%s", describe_performance(performance))
        n_test_rows = arrival.base.manifest.split.rows["test"]
        measured["performance_drop"] = {"": drop_beyond_chance(performance, n_test_rows)}
    measured["log_silence"] = matched.silences
    applies = {"performance_drop": bool(performance), "log_silence": bool(matched.silences)}
    readings = [r for r in judge(measured, config.monitor) if applies.get(r["name"], True)]
    if blocking := [sentence(found) for found in readings if found["action"] == "block"]:
        raise BlockedError(
            f"{arrival.label}: not published, since {' And '.join(blocking)}", readings
        )
    for found in readings:
        if found["action"]:
            warn(sentence(found))
    return Monitored([MonitorRecord(**found) for found in readings], performance, warn)
