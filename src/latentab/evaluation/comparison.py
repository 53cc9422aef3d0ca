"""Fitting every candidate, choosing among them on validation rows, then scoring test rows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from latentab.config import RunConfig
from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, VALIDATION
from latentab.downstream.base import Boosting
from latentab.evaluation.candidates import Candidate, Predictor, list_candidates
from latentab.evaluation.metrics import Metric, choose_metric, metrics_for
from latentab.features.model import FeatureModel, Features
from latentab.progress import progress_bar


@dataclass(frozen=True)
class Trial:
    predictor: Predictor
    validation: dict[str, float]
    """By metric."""
    test: dict[str, float]
    test_predictions: np.ndarray
    seconds: float


@dataclass(frozen=True)
class Comparison:
    metric: Metric
    boosting: Boosting
    trials: Sequence[Trial]
    test_rows: Rows

    def best(self, among: Callable[[Candidate], bool] = lambda candidate: True) -> Trial:
        """The best on validation rows. Raw candidates come first, and so win a tie."""
        trials = (trial for trial in self.trials if among(trial.predictor.candidate))
        return max(trials, key=lambda trial: self.metric.sign * trial.validation[self.metric.name])

    @property
    def best_raw(self) -> Trial:
        return self.best(lambda candidate: candidate.is_raw)

    @property
    def best_learned(self) -> Trial:
        return self.best(lambda candidate: not candidate.is_raw)

    @property
    def best_without_scores(self) -> Trial:
        return self.best(lambda candidate: not candidate.is_raw and not candidate.uses("scores"))

    def gain(self, trial: Trial) -> float:
        """Over the best raw model on test rows, positive when better."""
        name = self.metric.name
        return self.metric.sign * (trial.test[name] - self.best_raw.test[name])


def compare(
    model: FeatureModel, rows: Rows, features: Features, split: np.ndarray, config: RunConfig
) -> Comparison:
    """``features`` holds out-of-fold values for the training rows, as the store does."""
    target = model.target
    assert target is not None
    masks = ((split == code) & rows.labelled for code in (TRAIN, VALIDATION, TEST))
    train, validation, test = ((rows.where(mask), features[mask]) for mask in masks)
    boosting = Boosting.scaled(config.boosting, train[1].raw, target, config.seed)

    def scored(rows: Rows, predictions: np.ndarray) -> dict[str, float]:
        metrics = metrics_for(target).items()
        return {name: m.score(rows.labels, predictions, rows.weights) for name, m in metrics}

    has_scores = bool(np.isfinite(train[1].scores).any(axis=1).sum() >= 2)
    candidates, trials = list_candidates(config.models, has_scores), []
    with progress_bar("Training the trees") as advance:
        for candidate in candidates:
            started = time.monotonic()
            predictor = Predictor.fit(candidate, model, train, validation, boosting)
            on_validation = scored(validation[0], predictor.predictions(validation[1]))
            predictions = predictor.predictions(test[1])
            seconds = time.monotonic() - started
            trials.append(
                Trial(predictor, on_validation, scored(test[0], predictions), predictions, seconds)
            )
            advance(len(trials) / len(candidates))
    return Comparison(choose_metric(config.metric, target), boosting, trials, test[0])
