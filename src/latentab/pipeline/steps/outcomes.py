"""Judging the scores that were sent out, once their labels are known."""

import logging
from typing import Any

import numpy as np
import polars as pl

from latentab.applying.entities import moment_of
from latentab.applying.loaded_version import LoadedVersion
from latentab.base.errors import ignore
from latentab.config import Learning, Roles
from latentab.config.durations import span_in_words
from latentab.config.question import LABEL
from latentab.data.rows import Rows, without_future_labels
from latentab.data.target import Target
from latentab.derived.history.asking import Asking
from latentab.derived.history.fitted import History
from latentab.evaluation.intervals import metric_interval
from latentab.feature_store.deleted import Deleted
from latentab.feature_store.layout import Version
from latentab.feature_store.sent_scores import Outcome, Sending, SentScores
from latentab.models.metrics import METRICS
from latentab.pipeline.forgetting.incoming import without_deleted
from latentab.pipeline.stored.weights import MIN_ROWS, usable_weights
from latentab.readers.source import Source, open_source
from latentab.report.numbers import score

log = logging.getLogger("latentab")

AS_SCORED = "_as_scored"
# A table's row may never get its label, so only this many sendings are waited for.
_MAX_OPEN = 100


def key_of(config: Roles) -> list[str]:
    return config.stored_key or ["_key"]


def subject_of(config: Learning, target: Target) -> list[Any]:
    horizon = config.horizon and span_in_words(config.horizon)
    asked = " ".join((config.label or target.column).split())
    return [asked, horizon, config.metric, key_of(config), target.class_names]


def is_hindsight(at: str, version: Version, loaded: LoadedVersion) -> bool:
    """Whether scores as of this time would be made with some knowledge of their answers."""
    assert loaded.derivation.asked is not None
    time, latest = moment_of(at, version), version.manifest.encoder.latest_label_time
    asking = Asking(History(loaded.derivation.asked, loaded.inputs), time.to_frame())
    return asking.is_answered(time, None if latest is None else moment_of(str(latest), version))


def judge_sent_scores(version: Version) -> None:
    """Judge them by this version's labels."""
    feature_set, config = version.feature_set, version.manifest.settings
    waiting = [each for each in SentScores.of(feature_set).sendings if not each.is_settled]
    if not waiting or not (target := (loaded := LoadedVersion.of(version)).model.target):
        return
    waiting = [each for each in waiting if each.asked == subject_of(config, target)]
    judge = _of_question if config.label else _of_table
    found = {
        new.file: new
        for old in waiting[0 if config.label else -_MAX_OPEN :]
        if (new := judge(old, version, loaded)) != old
    }
    if not found:
        return
    with feature_set.storage.lock():
        record = SentScores.of(feature_set)
        for position, old in enumerate(record.sendings):
            record.sendings[position] = new = found.get(old.file, old)
            if new.outcome and new.outcome != old.outcome:
                new.is_logged, title = False, METRICS[new.outcome.metric].title
                log.info(
                    "The scores of %s reached %s %s", new.time, title, score(new.outcome.value)
                )
        record.save(feature_set)


def _of_question(sending: Sending, version: Version, loaded: LoadedVersion) -> Sending:
    """It is judged when its window closes, and for late events again one horizon after that."""
    assert loaded.derivation.asked is not None
    time = moment_of(str(sending.time), version)
    asking = Asking(History(loaded.derivation.asked, loaded.inputs), time.to_frame())
    if (n_passed := asking.horizons_since(time)) < (2 if sending.n_labels else 1):
        return sending
    if (rows := _kept(sending, version)).is_empty():
        return sending.model_copy(update={"is_settled": True})
    rows = rows.with_columns(asking.answers(rows).alias(LABEL))
    changes = {"n_labels": max(rows[LABEL].count(), 1), "is_settled": n_passed >= 2}
    return sending.model_copy(
        update=changes | {"outcome": _outcome(sending, rows, version, loaded)}
    )


def _of_table(sending: Sending, version: Version, loaded: LoadedVersion) -> Sending:
    config, rows = version.manifest.settings, _kept(sending, version)
    if rows.is_empty():
        return sending.model_copy(update={"is_settled": True})
    roles = filter(None, (config.target, config.time, config.weight, config.group))
    stored = open_source(version.data).read([*(key := key_of(config)), *roles])
    rows = rows.cast(stored[key].schema, strict=False)
    rows = rows.join(stored.drop_nulls(config.target), on=key, maintain_order="left")
    if len(rows) == sending.n_labels:
        return sending
    changes = {"n_labels": len(rows), "is_settled": len(rows) == sending.n_rows}
    return sending.model_copy(
        update=changes | {"outcome": _outcome(sending, rows, version, loaded)}
    )


def _kept(sending: Sending, version: Version) -> pl.DataFrame:
    """A deleted entity has no events any more, and would look as if it had left."""
    rows = Source.of(sending.rows(version.feature_set), sending.file)
    return without_deleted(rows, Deleted.of(version.feature_set)).read()


def _outcome(
    sending: Sending, frame: pl.DataFrame, version: Version, loaded: LoadedVersion
) -> Outcome | None:
    config, evaluation = version.manifest.settings, version.manifest.evaluation
    if len(frame) < MIN_ROWS or not evaluation or not (target := loaded.model.target):
        return None
    rows = Rows.of(frame, usable_weights(frame, config), target)
    if not config.label:
        rows, _ = without_future_labels(rows, config, ignore, loaded.inputs.labels_until)
    if len(rows := rows.where(rows.labelled)) < MIN_ROWS:
        return None
    metric, predictions = METRICS[evaluation.metric], rows.frame[AS_SCORED].to_numpy()
    found = metric_interval(metric, rows, predictions, config.evaluation.resamples, config.seed)
    if not np.isfinite(found.value):
        return None
    outcome = Outcome(
        metric=metric.name, value=found.value, low=found.low, high=found.high, rows=len(rows)
    )
    is_top = (rows.frame["_rank"] <= sending.n_sent).to_numpy()
    if target.task != "multiclass" and is_top.any() and not is_top.all():
        outcome.among_top = float(rows.labels[is_top].mean())
        outcome.among_all = float(rows.labels.mean())
    return outcome
