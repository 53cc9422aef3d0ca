"""Scoring the champion on the labels that an update brings."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from latentab.base.errors import ignore
from latentab.config import Learning
from latentab.data.rows import Rows, without_future_labels
from latentab.evaluation.intervals import metric_interval
from latentab.feature_store.manifest import Performance
from latentab.models.metrics import METRICS, choose_metric
from latentab.pipeline.stored.weights import MIN_ROWS, usable_weights
from latentab.pipeline.update.read import Arrival
from latentab.report.numbers import score


def measure_performance(
    arrival: Arrival, labelled: pl.DataFrame | None, config: Learning
) -> Performance | None:
    """Return None if the rows are too few for an interval, or the metric is undefined on them."""
    evaluation = arrival.base.manifest.evaluation
    if labelled is None or len(labelled) < MIN_ROWS or evaluation is None:
        return None
    champion, target = arrival.loaded.champion, arrival.loaded.model.target
    assert champion is not None
    assert target is not None
    rows = Rows.of(labelled, usable_weights(labelled, config), target)
    rows, _ = without_future_labels(rows, config, ignore, arrival.inputs.labels_until)
    if len(rows := rows.where(rows.labelled)) < MIN_ROWS:
        return None
    metric = choose_metric(evaluation.metric, target)
    predictions = champion.as_scored(champion.feature_model.features(rows.frame), metric)
    found = metric_interval(metric, rows, predictions, config.evaluation.resamples, config.seed)
    if found.low is None or found.high is None or not np.isfinite(found.value):
        return None
    return Performance(
        metric=metric.name,
        value=found.value,
        low=found.low,
        high=found.high,
        rows=len(rows),
        at_training=evaluation.champion.test,
        measured_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )


def drop_beyond_chance(found: Performance, n_test_rows: int) -> float:
    """Return how far the score is below that at training, less what chance could explain.

    The score at training is uncertain too. Its rows are taken to be as noisy as the new ones, so
    the interval of the difference is wider by a factor that depends only on the two sizes.
    """
    sign = METRICS[found.metric].sign
    reach = found.high - found.value if sign > 0 else found.value - found.low
    chance = reach * (1 + found.rows / n_test_rows) ** 0.5
    return max(sign * (found.at_training - found.value) - chance, 0.0)


def describe_performance(found: Performance) -> str:
    return (
        f"On {found.rows:,} new labels, the champion's {METRICS[found.metric].title} is "
        f"{score(found.value)} (95% interval {score(found.low)} to {score(found.high)}). At "
        f"training it was {score(found.at_training)}."
    )
