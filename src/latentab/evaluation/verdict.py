"""Measure what the learned columns gain, with 95% intervals, and say it in words."""

import math
from dataclasses import KW_ONLY, dataclass
from operator import or_
from typing import Any, Literal

import numpy as np

from latentab.config import Learning
from latentab.data.rows import Rows
from latentab.evaluation.candidates import Candidate
from latentab.evaluation.comparison import Comparison
from latentab.evaluation.cross_validation import cross_validate, wants_cross_validation
from latentab.evaluation.intervals import (
    corrected_t,
    interval_notes,
    resampling_units,
    stays_unclear,
)
from latentab.learned.fitting import NO_AIDS, Aids
from latentab.models.metrics import Metric
from latentab.runtime.budget import time_left
from latentab.runtime.progress import progress_bar

Verdict = Literal["helps", "no clear difference", "hurts"]
LAST_TIME = '"the same as last time"'


@dataclass(frozen=True)
class Gain:
    """One model's score against another's, in the metric's units and positive when better."""

    value: float
    low: float | None
    """The 95% interval. Both ends are None if the test rows are too few to give one."""
    high: float | None
    _: KW_ONLY
    baseline: float | None = None
    """The other model's score."""

    @property
    def direction(self) -> int:
        """1 if the whole interval is above zero, -1 if it is below, and 0 otherwise."""
        if self.low is None or self.high is None:
            return 0
        return int(self.low > 0) - int(self.high < 0)

    def in_words(self, metric: Metric, other: str) -> str:
        """Say what is gained over the ``other`` model, with as many digits as the interval needs.

        A gain in an error is positive when the error falls, which is easily misread as a rise.
        """
        assert self.low is not None
        assert self.high is not None
        digits = max(1 - math.floor(math.log10(self.high - self.low or 1e-3)), 0)
        # The reader judges by the sign of each end, so neither may be rounded to zero.
        while any(end and not round(end, digits) for end in (self.low, self.high)):
            digits += 1
        if metric.sign > 0:
            value, low, high = (f"{x:+.{digits}f}" for x in (self.value, self.low, self.high))
            return (
                f"a lift of {value} in {metric.title} over {other} (95% interval {low} to {high})"
            )
        value, low, high = (f"{abs(x):,.{digits}f}" for x in (self.value, self.low, self.high))
        if self.baseline:
            share = abs(self.value / self.baseline)
            value += f" ({share:.0%})" if share >= 0.03 else f" ({share:.1%})"
        ends = {1: f"{low} to {high} lower", 0: f"{low} higher to {high} lower"}
        return (
            f"the error {'falls' if self.value >= 0 else 'rises'} by {value} in {metric.title} "
            f"against {other} (95% interval {ends.get(self.direction, f'{high} to {low} higher')})"
        )


@dataclass(frozen=True)
class FirstSteps:
    """For a question, two models' gains over "the same as last time"."""

    quick: Gain
    """That of the best raw model, when it has only the quick ones of the history columns."""
    champion: Gain
    beats_constant: bool


def against_baseline(
    gain: Gain, beats_constant: bool, metric: Metric, other: str
) -> tuple[Verdict, str]:
    """Judge the champion against a rule of thumb, which may itself be worse than a constant."""
    if gain.low is None:
        return "no clear difference", f"There are too few rows to compare the model with {other}."
    told = gain.in_words(metric, other)
    if gain.direction < 0:
        return "hurts", f"The model is worse than the baseline: {told}."
    if not beats_constant:
        return "no clear difference", f"The model predicts no better than a constant: {told}."
    if gain.direction:
        return "helps", f"The model beats the baseline: {told}."
    return "no clear difference", f"The model is not clearly better than the baseline: {told}."


@dataclass(frozen=True)
class HistoryLift(Gain):
    """The gain of the best raw model over the same model without the history columns.

    For a question, that model keeps the quick ones.
    """

    beats_constant: bool
    """As for ``Lift``, of the model with them."""
    other_was_cut_short: bool = False
    question: FirstSteps | None = None
    total: Gain | None = None
    """The gain of the history and the learned columns together, if that is a fair one."""


@dataclass(frozen=True)
class Lift(Gain):
    """The gain of the best model that uses learned columns over the best raw model."""

    from_embeddings: float
    """The gain of the best model that uses the embedding but not the scores."""
    from_scores: float
    """``value`` less ``from_embeddings``."""
    method: str
    """How the intervals were computed."""
    stored: Gain | None = None
    """The gain of a plain LightGBM on raw and stored columns over the same on raw columns."""
    champion: Candidate | None = None
    notes: tuple[str, ...] = ()
    """Sentences on what the intervals do not cover."""
    history: HistoryLift | None = None
    beats_constant: bool = True
    """Whether the best learned model is clearly better than one with no features. If it is not, a
    lift only shows that the raw model has fitted more noise."""
    raw_was_cut_short: bool = False
    """Whether the time budget stopped a model on the raw columns before its best round."""
    plain_were_cut_short: tuple[bool, ...] = (False, False)
    """The same for the two models behind ``stored``: without and with the stored columns."""

    @property
    def is_unfair(self) -> bool:
        return self.direction > 0 and self.raw_was_cut_short

    @property
    def disagrees_with_champion(self) -> bool:
        """Whether the lift clearly favours one side while validation rows chose the other."""
        if self.champion is None or not self.direction:
            return False
        return self.champion.is_raw if self.direction > 0 else self.champion.is_learned

    @property
    def is_hollow(self) -> bool:
        return self.direction > 0 and not self.beats_constant

    @property
    def verdict(self) -> Verdict:
        if not self.direction or self.disagrees_with_champion or self.is_hollow or self.is_unfair:
            return "no clear difference"
        return "helps" if self.direction > 0 else "hurts"

    def sentence(self, metric: Metric) -> str:
        """Return the verdict, both lifts and what the champion uses, in plain words."""
        first = self.history and self.history.question
        parts = (
            first and against_baseline(first.champion, first.beats_constant, metric, LAST_TIME)[1],
            self._about_history(metric),
            self._about_lift(metric),
            self._about_stored(metric),
            self._about_champion(),
        )
        return " ".join(part for part in (*parts, *self.notes) if part)

    def record(self, metric: Metric) -> dict[str, Any]:
        """Return the keys that the manifest and ``run --json`` hold."""
        keys = ("value", "low", "high", "from_embeddings", "from_scores", "method", "notes")
        lift = {key: getattr(self, key) for key in keys}
        of_question: dict[str, Any] = {}
        if first := self.history and self.history.question:
            gains = {"quick_lift": first.quick, "last_time_lift": first.champion}
            of_question = {n: {key: getattr(g, key) for key in keys[:3]} for n, g in gains.items()}
            of_question["last_time"] = first.quick.baseline
        if total := self.history and self.history.total:
            of_question["total_lift"] = {key: getattr(total, key) for key in keys[:3]}
        return of_question | {
            "lift": lift,
            "stored_lift": self.stored and {key: getattr(self.stored, key) for key in keys[:3]},
            "history_lift": self.history and {key: getattr(self.history, key) for key in keys[:3]},
            "without_history": self.history and self.history.baseline,
            "verdict": self.verdict,
            "sentence": self.sentence(metric),
        }

    def _about_history(self, metric: Metric) -> str:
        if self.history is None:
            return ""
        direction, doubt = self.history.direction, ""
        if direction > 0 and not self.history.beats_constant:
            direction, doubt = 0, ", but it predicts no better than a constant"
        elif direction > 0 and self.history.other_was_cut_short:
            direction, doubt = 0, ", but the time budget cut the model without it short"
        outcome = {1: "helps", 0: "makes no clear difference", -1: "hurts"}[direction]
        if self.history.low is None:
            return f"History {outcome}: the test rows hold too few independent rows to tell."
        other = "quick aggregates" if self.history.question else "the source columns alone"
        gain = self.history.in_words(metric, other)
        return f"History {outcome}: {gain}{doubt}."

    def _about_lift(self, metric: Metric) -> str:
        opening = {
            "helps": "The learned columns help",
            "no clear difference": "The learned columns make no clear difference",
            "hurts": "The learned columns hurt",
        }[self.verdict]
        if self.low is None:
            return f"{opening}: the test rows hold too few independent rows to tell."
        doubt = ", but the validation rows disagree" if self.disagrees_with_champion else ""
        if self.is_hollow:
            doubt = ", but they predict no better than a constant"
        if self.is_unfair:
            doubt = ", but the time budget cut the raw models short"
        return f"{opening}: {self.in_words(metric, 'the best raw model')}{doubt}."

    def _about_stored(self, metric: Metric) -> str:
        if self.stored is None or self.stored.low is None:
            return ""
        gain = "a clear gain" if self.beats_constant else "probably by fitting less noise"
        reading = {1: gain, 0: "which may be chance", -1: "a clear loss"}
        told = self.stored.in_words(metric, "the same model without them")
        for direction, is_cut in zip((1, -1), self.plain_were_cut_short, strict=True):
            if is_cut:
                reading[direction] = "perhaps only because the time budget cut one of them short"
        return f"Simply added to a plain LightGBM: {told}, {reading[self.stored.direction]}."

    def _about_champion(self) -> str:
        if self.champion is None:
            return ""
        if self.champion.is_raw:
            which = "source and history" if self.history else "raw"
            return f"The champion uses only the {which} columns."
        if self.champion.is_learned:
            return "The champion uses the learned columns."
        return "The champion is the fine-tuned encoder, which does not read the stored columns."


def measure_lift(
    comparison: Comparison, rows: Rows, config: Learning, aids: Aids = NO_AIDS
) -> Lift:
    """Measure both lifts on the test rows or, for a small table, by cross-validating ``rows``."""
    folds, were_cut = _cross_validated_gains(rows, config, aids)
    if len(folds) >= 2:
        n_folds, repeats = config.evaluation.folds, config.evaluation.repeats_for(rows.frame.width)
        total, stored, embeddings, *baselines, skill = np.mean(folds, axis=0).tolist()
        skill_margin: float | None = corrected_t([fold[-1] for fold in folds], n_folds)
        margins = (corrected_t([fold[i] for fold in folds], n_folds) for i in (0, 1))
        bounds, stored_bounds = map(_interval, (total, stored), margins)
        method, notes = f"{repeats} × {n_folds}-fold cross-validation, corrected for overlap", []
        if len(folds) < repeats * n_folds and not time_left():
            notes = [f"The time budget allowed {len(folds)} of the {repeats * n_folds} folds."]
        elif len(folds) < repeats * n_folds:
            method += f", from {len(folds)} folds"
    else:
        total, stored, embeddings, *baselines = _gains(comparison)
        skill, skill_margin = comparison.over_constant(comparison.best_learned)
        bounds = comparison.bounds(comparison.best_learned)
        stored_bounds = comparison.bounds(comparison.plain_stored, comparison.plain_raw)
        method = f"paired bootstrap of test {resampling_units(comparison.test_rows)[1]}"
        notes, were_cut = interval_notes(comparison.test_rows), comparison.cut_short
    return Lift(
        total,
        *bounds,
        from_embeddings=embeddings,
        from_scores=total - embeddings,
        method=method,
        baseline=baselines[0],
        stored=Gain(stored, *stored_bounds, baseline=baselines[1]),
        champion=comparison.champion.predictor.candidate,
        notes=tuple(notes),
        raw_was_cut_short=were_cut[0],
        plain_were_cut_short=were_cut[1:],
        beats_constant=skill_margin is not None and skill > skill_margin,
    )


def _cross_validated_gains(
    rows: Rows, config: Learning, aids: Aids
) -> tuple[list[tuple[float, ...]], tuple[bool, ...]]:
    """Return the gains of each fold that can be scored; none if the table is large enough.

    Also return ``Comparison.cut_short``, over all the folds.
    """
    is_cut: tuple[bool, ...] = False, False, False
    if not wants_cross_validation(rows, config):
        return [], is_cut
    gains, n_fits = [], config.evaluation.folds * config.evaluation.repeats_for(rows.frame.width)
    with progress_bar("Cross-validating") as advance:
        for fold in cross_validate(rows, config, aids):
            gains.append((*_gains(fold), fold.over_constant(fold.best_learned)[0]))
            is_cut = tuple(map(or_, is_cut, fold.cut_short))
            advance(len(gains) / n_fits)
            is_settled = stays_unclear([own[0] for own in gains], config.evaluation.folds, n_fits)
            if is_settled and not config.evaluation.every_candidate:
                break
    return [gain for gain in gains if not np.isnan(gain).any()], is_cut


def _gains(comparison: Comparison) -> tuple[float, ...]:
    """Return the lift, the stored lift, the lift without the scores, and both baselines' scores."""
    return (
        comparison.gain(comparison.best_learned),
        comparison.gain(comparison.plain_stored, comparison.plain_raw),
        comparison.gain(comparison.best_without_scores),
        *(t.test[comparison.metric.name] for t in (comparison.best_raw, comparison.plain_raw)),
    )


def _interval(value: float, margin: float | None) -> tuple[float | None, float | None]:
    return (None, None) if margin is None else (value - margin, value + margin)
