"""Fit every candidate model, choose among them on validation rows, and score them on test rows."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from latentab.config import Learning
from latentab.data.rows import Rows
from latentab.data.split import TEST, TRAIN, VALIDATION
from latentab.evaluation.candidates import (
    FROM_SCORES,
    Candidate,
    list_candidates,
    plain_candidates,
)
from latentab.evaluation.intervals import gain_bounds, paired_bootstrap
from latentab.evaluation.last_time import constant_prediction
from latentab.evaluation.predictor import Given, Predictor
from latentab.learned.model import FeatureModel, Features
from latentab.models import FINE_TUNED
from latentab.models.base import Boosting
from latentab.models.metrics import Metric, choose_metric, metrics_for
from latentab.models.threads import side_by_side
from latentab.models.tuning import TreeSettings
from latentab.runtime.budget import allowing, share, time_left
from latentab.runtime.progress import progress_bar
from latentab.runtime.spread import cluster

# For many test rows, or once the time budget has cut a model short. They give an interval's width
# to about 5%.
_FEW_RESAMPLES, _RESAMPLED_ROWS = 200, 3_000_000

Entry = tuple[Candidate, TreeSettings | None]
"""The arguments of ``Contest.trial``."""


@dataclass(frozen=True)
class Trial:
    """A fitted candidate, with its predictions and its score in every metric, by name."""

    predictor: Predictor
    validation: dict[str, float]
    validation_predictions: np.ndarray
    test: dict[str, float]
    test_predictions: np.ndarray
    seconds: float
    cut_short: bool = False
    """Whether the time budget stopped it before its best round."""


@dataclass(frozen=True)
class Comparison:
    """The trials of one run, and the choices among them. No choice reads a test score."""

    metric: Metric
    boosting: Boosting
    trials: Sequence[Trial]
    validation_rows: Rows
    test_rows: Rows
    n_resamples: int
    plain_raw: Trial
    """LightGBM on the raw columns. It is among ``trials`` only if ``models`` lists LightGBM."""
    plain_stored: Trial
    """The same on the raw columns and every learned column."""
    constant: np.ndarray
    """The test predictions of a model with no features: the training mean or class shares."""

    def leader(self, among: Callable[[Candidate], bool]) -> Trial:
        """Return the trial with the best validation score among the candidates that match."""
        return max((t for t in self.trials if among(t.predictor.candidate)), key=self._merit)

    @property
    def best_raw(self) -> Trial:
        return self.leader(lambda candidate: candidate.is_raw)

    @property
    def best_without_scores(self) -> Trial:
        return self.leader(lambda candidate: candidate.is_learned and not candidate.uses("scores"))

    @property
    def from_scores(self) -> Trial | None:
        """The LightGBM that starts from the scores; None if the encoder makes no scores."""
        return next((t for t in self.trials if t.predictor.candidate.model == FROM_SCORES), None)

    @cached_property
    def best_learned(self) -> Trial:
        """The LightGBM that starts from the scores, unless another model is clearly better.

        The best of many noisy validation scores is often a lucky one. That LightGBM is the safe
        choice: it starts from a blend of models, and can do little worse than the blend.
        """
        leader = self.leader(lambda candidate: candidate.is_learned)
        safe = self.from_scores or leader
        predictions = leader.validation_predictions, safe.validation_predictions
        return leader if leader is not safe and self.clearly_beats(*predictions) else safe

    @property
    def champion(self) -> Trial:
        """The best of ``best_raw``, ``best_learned`` and a fine-tuned model. Raw wins a tie."""
        tuned = (trial for trial in self.trials if trial.predictor.candidate.model == FINE_TUNED)
        return max(self.best_raw, self.best_learned, *tuned, key=self._merit)

    @property
    def cut_short(self) -> tuple[bool, bool, bool]:
        """Whether the time budget stopped any raw model, ``plain_raw`` and ``plain_stored``."""
        raw = (trial.cut_short for trial in self.trials if trial.predictor.candidate.is_raw)
        return any(raw), self.plain_raw.cut_short, self.plain_stored.cut_short

    def clearly_beats(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether the first validation predictions lead the second by more than a 95% interval."""
        rows = self.validation_rows
        scores = [self.metric.score(rows.labels, each, rows.weights) for each in (first, second)]
        lead = self.metric.sign * (scores[0] - scores[1])
        margin = self._half_width(rows, first, second) if lead > 0 else None
        return margin is not None and lead > margin

    def gain(self, trial: Trial, baseline: Trial | None = None) -> float:
        """Return the gain on test rows over ``baseline``, by default the best raw model."""
        name = self.metric.name
        return self.metric.sign * (trial.test[name] - (baseline or self.best_raw).test[name])

    def margin(self, trial: Trial, baseline: Trial | None = None) -> float | None:
        """Return half the width of that gain's 95% interval, or None if there is no interval."""
        predictions = trial.test_predictions, (baseline or self.best_raw).test_predictions
        return self._half_width(self.test_rows, *predictions)

    def bounds(
        self, trial: Trial, baseline: Trial | None = None
    ) -> tuple[float | None, float | None]:
        """Return that gain's 95% interval, cut to the gains that the metric allows."""
        base = (baseline or self.best_raw).test[self.metric.name]
        return gain_bounds(
            self.metric, self.gain(trial, baseline), self.margin(trial, baseline), base
        )

    def over_constant(self, trial: Trial) -> tuple[float, float | None]:
        """Return the gain on test rows over ``constant``, and half the width of its interval."""
        return self.over(trial, self.constant)[:2]

    def over(self, trial: Trial, predictions: np.ndarray) -> tuple[float, float | None, float]:
        """As ``over_constant``, for any test predictions. Their own score comes last."""
        rows = self.test_rows
        score = self.metric.score(rows.labels, predictions, rows.weights)
        gain = self.metric.sign * (trial.test[self.metric.name] - score)
        return gain, self._half_width(rows, trial.test_predictions, predictions), score

    def _half_width(self, rows: Rows, first: np.ndarray, second: np.ndarray) -> float | None:
        seed = self.boosting.seed
        return paired_bootstrap(self.metric, rows, first, second, self.n_resamples, seed)

    def _merit(self, trial: Trial) -> float:
        return self.metric.sign * trial.validation[self.metric.name]


@dataclass(frozen=True)
class Contest:
    """The labelled rows and the settings that every candidate is given."""

    model: FeatureModel
    train: Given
    validation: Given
    test: Given
    boosting: Boosting
    config: Learning

    @classmethod
    def of(
        cls,
        model: FeatureModel,
        rows: Rows,
        features: Features,
        split: np.ndarray,
        config: Learning,
    ) -> Self:
        """``features`` holds out-of-fold values for the training rows, as the store does."""
        assert model.target is not None
        masks = ((split == code) & rows.labelled for code in (TRAIN, VALIDATION, TEST))
        train, validation, test = ((rows.where(mask), features[mask]) for mask in masks)
        boosting = Boosting.scaled(config.boosting, train[1].raw, model.target, config.seed)
        return cls(model, train, validation, test, boosting, config)

    @property
    def has_scores(self) -> bool:
        """Whether enough training rows have a score to fit a model on."""
        return bool(np.isfinite(self.train[1].scores).any(axis=1).sum() >= 2)

    @property
    def candidates(self) -> list[Candidate]:
        has_trees = self.model.scorer is not None and self.model.scorer.has_trees
        return list_candidates(self.config.models, self.has_scores, has_trees)

    def trial(self, candidate: Candidate, settings: TreeSettings | None = None) -> Trial:
        """Fit one candidate, and score it on the validation and test rows.

        Given the ``settings`` of its trees, it tries no others.
        """
        started, given = time.monotonic(), (self.model, self.train, self.validation, self.config)
        with allowing(None) as allowance:
            predictor = Predictor.fit(candidate, *given, self.boosting, settings)
        metric = choose_metric(self.config.metric, predictor.target)
        results = (
            *_scored(predictor, metric, *self.validation),
            *_scored(predictor, metric, *self.test),
        )
        return Trial(predictor, *results, time.monotonic() - started, allowance.cut_short)

    def _trials(self, entries: Sequence[Entry], later: float) -> Iterator[Trial]:
        """Raw models may take more of the time, since cutting them short would fake a lift.

        ``later`` is the claim of those that are fitted after these.
        """
        claims = [(4 if each.is_raw else 1) if each.kind else 0.1 for each, _ in entries]
        if spread := cluster.get():
            parts = (time_left() * claim / (sum(claims) + later) for claim in claims)
            return spread(partial(_trial_within, self), zip(entries, parts, strict=True))

        def trial(place: int) -> Trial:
            with share(claims[place] / (sum(claims[place:]) + later)):
                return self.trial(*entries[place])

        features = self.train[1]
        n_cells = features.raw.values.size + features.embedding.size + features.scores.size
        is_safe = all(each.is_thread_safe for each, _ in entries)
        return side_by_side(trial, range(len(entries)), n_cells if is_safe else math.inf)

    def _raced(self, candidates: list[Candidate], metric: Metric) -> Iterator[Trial]:
        """Spend little on the outsiders, until the validation rows say that they could win.

        Each gets one fit, with the trees' settings that its library chose on the raw columns. Only
        if that leads is it tuned, and are the same columns tried with XGBoost.
        """
        races = self.has_scores and not self.config.evaluation.every_candidate
        outsiders, done = [c for c in candidates if races and c.is_outsider], {}

        def fitted(entries: Sequence[Entry], later: float = 0) -> Iterator[Trial]:
            for trial in self._trials(entries, later):
                done[trial.predictor.candidate] = trial
                yield trial

        def leads(candidate: Candidate) -> bool:
            """Whether it is ahead by about a standard error."""
            own, safe = done[candidate], next(done[c] for c in done if c.model == FROM_SCORES)
            lead = metric.sign * (own.validation[metric.name] - safe.validation[metric.name])
            given = self.validation[0], own.validation_predictions, safe.validation_predictions
            count = min(self.config.evaluation.resamples, _FEW_RESAMPLES)
            width = lead > 0 and paired_bootstrap(metric, *given, count, self.boosting.seed)
            return lead > (width or 0) / 2

        def twin(candidate: Candidate) -> Candidate:
            return Candidate("lightgbm", candidate.features)

        # The trees behind the scores have made this very choice, on most of the same rows.
        scorer, known = self.model.scorer, dict[Candidate, TreeSettings]()
        is_ours = races and "lightgbm" not in self.config.model_settings
        if is_ours and scorer and scorer.has_trees and scorer.categories == "codes":
            known[Candidate("lightgbm", "raw")] = scorer.tree_settings
        main = [(c, known.get(c)) for c in candidates if c not in outsiders]
        yield from fitted(main, len(outsiders) / 2)
        first = [
            c for c in outsiders if c.uses("scores") or c == twin(c) or twin(c) not in outsiders
        ]
        yield from fitted(
            [(c, done[Candidate(c.model, "raw")].predictor.tree_settings) for c in first]
        )
        again = [c for c in first if self.boosting.n_settings > 1 and leads(c)]
        again += [c for c in outsiders if c not in first and leads(twin(c))]
        yield from fitted([(c, None) for c in again if time_left()])

    def decide(self) -> Comparison:
        """Fit the candidates, and compare them."""
        assert self.model.target is not None
        metric, done = choose_metric(self.config.metric, self.model.target), {}
        plain = plain_candidates(self.has_scores)
        every = list(dict.fromkeys([*self.candidates, *plain]))
        with progress_bar("Training the models") as advance:
            for trial in self._raced(every, metric):
                done[trial.predictor.candidate] = trial
                advance(len(done) / len(every))
        n_resamples = self.config.evaluation.resamples
        is_late = any(trial.cut_short for trial in done.values())
        affordable = 0 if is_late else _RESAMPLED_ROWS // max(len(self.test[0]), 1)
        raw, stored = map(done.__getitem__, plain)
        return Comparison(
            metric,
            self.boosting,
            [done[candidate] for candidate in self.candidates if candidate in done],
            self.validation[0],
            self.test[0],
            min(n_resamples, max(affordable, _FEW_RESAMPLES)),
            plain_raw=raw,
            plain_stored=stored,
            constant=np.tile(constant_prediction(self.train[0]), (len(self.test[0]), 1)),
        )


def _trial_within(contest: Contest, entry: Entry, seconds: float) -> Trial:
    with allowing(seconds):
        return contest.trial(*entry)


def _scored(
    predictor: Predictor, metric: Metric, rows: Rows, features: Features
) -> tuple[dict[str, float], np.ndarray]:
    assert rows.target is not None
    predictions, metrics = predictor.predictions(features), metrics_for(rows.target).values()
    given = {m.name: predictor.decision.as_scored(predictions, m) for m in metrics}
    scores = {m.name: m.score(rows.labels, given[m.name], rows.weights) for m in metrics}
    return scores, given[metric.name]
