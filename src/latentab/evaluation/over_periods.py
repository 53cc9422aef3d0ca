"""One score over a backtest's periods, with an interval that allows for the same entities being in
many periods, and for the periods differing from each other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentab.data.rows import Rows
from latentab.evaluation.intervals import bootstrap_with_periods, gain_bounds
from latentab.evaluation.verdict import Gain
from latentab.models.metrics import ByWeights, Metric


@dataclass(frozen=True)
class Periods:
    """The score is the mean of the periods' own, since each has its own model and base rate."""

    rows: Rows
    periods: np.ndarray
    """Each row's period."""
    metric: Metric
    n_resamples: int
    seed: int

    def scores(self, predictions: np.ndarray) -> np.ndarray:
        return np.array([score(self.rows.weights) for score in self._bound(predictions)])

    def score(self, predictions: np.ndarray) -> Gain:
        value, margin = self._mean(self._bound(predictions))
        if margin is None:
            return Gain(value, None, None)
        most = 1 if self.metric.sign > 0 else np.inf
        return Gain(value, max(value - margin, 0), min(value + margin, most))

    def gain(self, predictions: np.ndarray, baseline: np.ndarray) -> Gain:
        def lead(ours: ByWeights, theirs: ByWeights) -> ByWeights:
            return lambda weights: self.metric.sign * (ours(weights) - theirs(weights))

        value, margin = self._mean(list(map(lead, self._bound(predictions), self._bound(baseline))))
        base = float(self.scores(baseline).mean())
        return Gain(value, *gain_bounds(self.metric, value, margin, base), baseline=base)

    def _mean(self, each: list[ByWeights]) -> tuple[float, float | None]:
        def mean(weights: np.ndarray) -> float:
            with np.errstate(invalid="ignore"):  # a resample can miss a small period
                found = [value for score in each if not np.isnan(value := score(weights))]
            return float(np.mean(found)) if found else np.nan

        values = np.array([score(self.rows.weights) for score in each])
        margin = bootstrap_with_periods(
            mean, self.rows, self.periods, values, self.n_resamples, self.seed
        )
        return float(values.mean()), margin

    def _bound(self, predictions: np.ndarray) -> list[ByWeights]:
        def of(places: np.ndarray) -> ByWeights:
            score = self.metric.bind(self.rows.labels[places], predictions[places])
            return lambda weights: score(weights[places])

        return list(map(of, self._places))

    @cached_property
    def _places(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.periods == period) for period in np.unique(self.periods)]
