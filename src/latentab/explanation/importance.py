"""Permutation importance of the source columns, through the learned columns and the champion."""

from collections.abc import Sequence

import numpy as np

from latentab.data.rows import Rows
from latentab.encoders.inputs import Inputs
from latentab.evaluation.intervals import bootstrap
from latentab.evaluation.predictor import Predictor
from latentab.explanation.record import Importance
from latentab.explanation.sources import SourceColumn, stacked
from latentab.models.metrics import Metric
from latentab.models.threads import one_for_each_core

_CELLS_AT_ONCE = 200_000


def measure_importance(
    champion: Predictor,
    sources: Sequence[SourceColumn],
    rows: Rows,
    typed: Inputs,
    metric: Metric,
    n_shuffles: int,
    n_resamples: int,
    seed: int,
) -> list[Importance]:
    """Return the columns with the most important first, or none if the metric is undefined."""
    before = metric.bind(rows.labels, _predicted(champion, typed, metric))
    if np.isnan(before(rows.weights)):
        return []
    rng, found = np.random.default_rng(seed), []
    donors = [typed[rng.permutation(len(typed))] for _ in range(n_shuffles)]
    shuffled = _shuffled_predictions(champion, sources, typed, donors, metric)
    for source, predictions in zip(sources, shuffled, strict=True):
        after = [metric.bind(rows.labels, each) for each in predictions]

        def loss(weights: np.ndarray, after: list = after) -> float:
            return metric.sign * (before(weights) - sum(f(weights) for f in after) / len(after))

        value, reach = loss(rows.weights), bootstrap(loss, rows, n_resamples, seed)
        low, high = (None, None) if reach is None else (value - reach, value + reach)
        found.append(Importance(column=source.name, value=value, low=low, high=high))
    return sorted(found, key=lambda each: -each.value)


def _shuffled_predictions(
    champion: Predictor,
    sources: Sequence[SourceColumn],
    typed: Inputs,
    donors: list[Inputs],
    metric: Metric,
) -> list[np.ndarray]:
    """Return ``[shuffles, rows, outputs]`` for each column. Few rows are predicted in batches."""
    n_cells = len(donors) * (typed.numbers.size + typed.codes.size)
    size = max(_CELLS_AT_ONCE // n_cells, 1)

    def predicted(start: int) -> np.ndarray:
        batch = sources[start : start + size]
        changed = stacked([source.replaced(typed, each) for source in batch for each in donors])
        found = _predicted(champion, changed, metric)
        return found.reshape(len(batch), len(donors), len(typed), -1)

    with one_for_each_core() as pool:
        return [
            each for found in pool.map(predicted, range(0, len(sources), size)) for each in found
        ]


def _predicted(champion: Predictor, typed: Inputs, metric: Metric) -> np.ndarray:
    return champion.as_scored(champion.feature_model.features_of(typed), metric)
