"""Fitting every candidate, choosing among them on validation rows, then scoring test rows."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from latentab.config import RunConfig
from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, VALIDATION
from latentab.evaluation.candidates import FROM_SCORES, Candidate, list_candidates
from latentab.evaluation.intervals import paired_bootstrap
from latentab.evaluation.predictor import Given, Predictor
from latentab.learned.model import FeatureModel, Features
from latentab.models import FINE_TUNED
from latentab.models.base import Boosting
from latentab.models.metrics import Metric, choose_metric, metrics_for
from latentab.progress import progress_bar


@dataclass(frozen=True)
class Trial:
    predictor: Predictor
    validation: dict[str, float]
    """By metric."""
    validation_predictions: np.ndarray
    test: dict[str, float]
    test_predictions: np.ndarray
    seconds: float


@dataclass(frozen=True)
class Comparison:
    """Every choice here reads validation scores only."""

    metric: Metric
    boosting: Boosting
    trials: Sequence[Trial]
    validation_rows: Rows
    test_rows: Rows

    def leader(self, among: Callable[[Candidate], bool]) -> Trial:
        return max((t for t in self.trials if among(t.predictor.candidate)), key=self._merit)

    @property
    def best_raw(self) -> Trial:
        return self.leader(lambda candidate: candidate.is_raw)

    @property
    def best_without_scores(self) -> Trial:
        return self.leader(lambda candidate: candidate.is_learned and not candidate.uses("scores"))

    @cached_property
    def best_learned(self) -> Trial:
        """The model boosted from the scores, unless another is clearly better.

        The top of many noisy validation scores is often a lucky one, while that model starts
        from a blend and can lose little.
        """
        leader = self.leader(lambda candidate: candidate.is_learned)
        safe = next((t for t in self.trials if t.predictor.candidate.model == FROM_SCORES), leader)
        if safe is leader:
            return leader
        predictions = leader.validation_predictions, safe.validation_predictions
        noise = paired_bootstrap(
            self.metric, self.validation_rows, *predictions, 200, self.boosting.seed
        )
        return (
            leader
            if noise is not None and self._merit(leader) - self._merit(safe) > noise
            else safe
        )

    @property
    def champion(self) -> Trial:
        """Raw wins a tie."""
        tuned = (trial for trial in self.trials if trial.predictor.candidate.model == FINE_TUNED)
        return max(self.best_raw, self.best_learned, *tuned, key=self._merit)

    def gain(self, trial: Trial) -> float:
        """Over the best raw model on test rows, positive when better."""
        name = self.metric.name
        return self.metric.sign * (trial.test[name] - self.best_raw.test[name])

    def margin(self, trial: Trial) -> float | None:
        """Half the width of that gain's 95% interval."""
        predictions = trial.test_predictions, self.best_raw.test_predictions
        return paired_bootstrap(self.metric, self.test_rows, *predictions, 200, self.boosting.seed)

    def _merit(self, trial: Trial) -> float:
        return self.metric.sign * trial.validation[self.metric.name]


@dataclass(frozen=True)
class Contest:
    """The rows and settings that every candidate shares."""

    model: FeatureModel
    train: Given
    validation: Given
    test: Given
    boosting: Boosting
    config: RunConfig

    @classmethod
    def of(
        cls,
        model: FeatureModel,
        rows: Rows,
        features: Features,
        split: np.ndarray,
        config: RunConfig,
    ) -> Self:
        """``features`` holds out-of-fold values for the training rows, as the store does."""
        assert model.target is not None
        masks = ((split == code) & rows.labelled for code in (TRAIN, VALIDATION, TEST))
        train, validation, test = ((rows.where(mask), features[mask]) for mask in masks)
        boosting = Boosting.scaled(config.boosting, train[1].raw, model.target, config.seed)
        return cls(model, train, validation, test, boosting, config)

    @property
    def candidates(self) -> list[Candidate]:
        has_scores = bool(np.isfinite(self.train[1].scores).any(axis=1).sum() >= 2)
        return list_candidates(self.config.models, has_scores)

    def trial(self, candidate: Candidate) -> Trial:
        started = time.monotonic()
        predictor = Predictor.fit(
            candidate, self.model, self.train, self.validation, self.config, self.boosting
        )
        results = *_scored(predictor, *self.validation), *_scored(predictor, *self.test)
        return Trial(predictor, *results, seconds=time.monotonic() - started)

    def decide(self, trials: Iterable[Trial] | None = None) -> Comparison:
        """From each candidate's trial, which is made here unless it is given."""
        assert self.model.target is not None
        candidates, done = self.candidates, []
        with progress_bar("Training the models") as advance:
            for trial in trials or map(self.trial, candidates):
                done.append(trial)
                advance(len(done) / len(candidates))
        metric = choose_metric(self.config.metric, self.model.target)
        return Comparison(metric, self.boosting, done, self.validation[0], self.test[0])


def _scored(
    predictor: Predictor, rows: Rows, features: Features
) -> tuple[dict[str, float], np.ndarray]:
    assert rows.target is not None
    predictions, metrics = predictor.predictions(features), metrics_for(rows.target).values()
    return {m.name: m.score(rows.labels, predictions, rows.weights) for m in metrics}, predictions
