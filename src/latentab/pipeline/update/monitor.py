"""The monitor step: compare the new rows, and the score on new labels, with those at training."""

import logging
from dataclasses import dataclass

import polars as pl

from latentab.base.errors import BlockedError
from latentab.config import RunConfig
from latentab.feature_store.layout import Version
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
from latentab.readers.source import open_source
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


def _drift(arrival: Arrival, written: Written, config: RunConfig) -> dict[str, dict[str, float]]:
    """New rows are compared with the reference. Corrected rows are no sample of all rows, so they
    are compared with what they were."""
    model, ignored = arrival.loaded.model, config.monitor.ignore
    measured: dict[str, dict[str, float]] = {}
    reference = Profile.load(arrival.base.profile)
    for rows, before in written.samples():
        profile = reference
        if before is not None:
            own = Profile.of(model, before, ignored)
            inputs = {name: own.inputs[name] for name in own.inputs if name in reference.inputs}
            profile = Profile(inputs, own.embedding)
        size = _independent_rows(rows, arrival.base, config.id)
        for kind, found in profile.measure(model, rows, ignored, size).items():
            worst = measured.setdefault(kind, dict[str, float]())
            worst |= {name: max(value, worst.get(name, 0)) for name, value in found.items()}
    return measured


def _independent_rows(rows: pl.DataFrame, base: Version, entity: str | None) -> int:
    """An entity's rows count as one. But the more of all entities there are, the less is chance."""
    if entity not in rows.columns or (n_here := rows[str(entity)].n_unique()) == len(rows):
        return len(rows)
    n_stored = open_source(base.data).read([str(entity)]).to_series().n_unique()
    return min(len(rows), n_here * n_stored // max(n_stored - n_here, 1))


def monitor(arrival: Arrival, matched: Matched, written: Written, config: RunConfig) -> Monitored:
    """Warn of each reading that is above its limit, or raise ``BlockedError`` if it blocks."""
    measured, warn = {}, Warnings()
    if arrival.base.profile.exists():
        measured = _drift(arrival, written, config)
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
