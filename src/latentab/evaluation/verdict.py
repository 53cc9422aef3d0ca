"""The lift, its interval, and the sentence that ends a run."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from latentab.config import RunConfig
from latentab.data.rows import Rows
from latentab.evaluation.comparison import Comparison
from latentab.evaluation.cross_validation import cross_validate, wants_cross_validation
from latentab.evaluation.intervals import (
    corrected_t,
    gain_bounds,
    interval_notes,
    paired_bootstrap,
    resampling_units,
)
from latentab.learned.fitting import NO_AIDS, Aids
from latentab.models.metrics import Metric
from latentab.progress import progress_bar

Verdict = Literal["helps", "no clear difference", "hurts"]


@dataclass(frozen=True)
class Lift:
    """The best candidate with learned columns over the best raw model, positive when better."""

    value: float
    low: float | None
    """None, as is ``high``, where the test rows hold one group, or one row of a class."""
    high: float | None
    from_embeddings: float
    """What the best candidate with embeddings and no scores gains."""
    from_scores: float
    """The rest."""
    method: str
    notes: tuple[str, ...] = ()
    """Sentences on what the interval does not cover."""

    @property
    def verdict(self) -> Verdict:
        if self.low is not None and self.low > 0:
            return "helps"
        return "hurts" if self.high is not None and self.high < 0 else "no clear difference"

    def sentence(self, metric: Metric) -> str:
        return " ".join([self._finding(metric), *self.notes])

    def _finding(self, metric: Metric) -> str:
        opening = {
            "helps": "The learned columns help",
            "no clear difference": "The learned columns make no clear difference",
            "hurts": "The learned columns hurt",
        }[self.verdict]
        if self.low is None or self.high is None:
            return f"{opening}: the test rows hold too few independent rows to tell."
        digits = max(1 - math.floor(math.log10(self.high - self.low or 1e-3)), 0)
        # The verdict rests on a bound's sign, so a bound is never rounded to zero.
        while any(bound and not round(bound, digits) for bound in (self.low, self.high)):
            digits += 1
        value, low, high = (f"{x:+.{digits}f}" for x in (self.value, self.low, self.high))
        return (
            f"{opening}: a lift of {value} in {metric.title} over the best raw model "
            f"(95% interval {low} to {high})."
        )


def measure_lift(
    comparison: Comparison, rows: Rows, config: RunConfig, aids: Aids = NO_AIDS
) -> Lift:
    """From the run's test rows; for a small table, from cross-validation over all of ``rows``."""
    if wants_cross_validation(rows, config):
        n_folds, repeats = config.evaluation.folds, config.evaluation.repeats
        gains = []
        with progress_bar("Cross-validating") as advance:
            for fold in cross_validate(rows, config, aids):
                gains.append(_gains(fold))
                advance(len(gains) / (n_folds * repeats))
        scored = np.array([gain for gain in gains if not np.isnan(gain).any()])
        if len(scored) >= 2:
            total, embeddings = scored.mean(axis=0).tolist()
            method = f"{repeats} × {n_folds}-fold cross-validation, corrected for overlap"
            return _lift(total, embeddings, corrected_t(scored[:, 0].tolist(), n_folds), method)
    test = comparison.test_rows
    half_width = paired_bootstrap(
        comparison.metric,
        test,
        comparison.best_learned.test_predictions,
        comparison.best_raw.test_predictions,
        config.evaluation.resamples,
        config.seed,
    )
    method = f"paired bootstrap of test {resampling_units(test)[1]}"
    lift, metric = _lift(*_gains(comparison), half_width, method), comparison.metric
    low, high = gain_bounds(metric, lift.value, half_width, comparison.best_raw.test[metric.name])
    return replace(lift, low=low, high=high, notes=tuple(interval_notes(test)))


def _gains(comparison: Comparison) -> tuple[float, float]:
    return comparison.gain(comparison.best_learned), comparison.gain(comparison.best_without_scores)


def _lift(total: float, embeddings: float, half_width: float | None, method: str) -> Lift:
    low, high = (None, None) if half_width is None else (total - half_width, total + half_width)
    return Lift(total, low, high, embeddings, total - embeddings, method)
