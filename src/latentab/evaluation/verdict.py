"""Measure what the learned columns gain, with 95% intervals, and say it in words."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from latentab.config import RunConfig
from latentab.data.rows import Rows
from latentab.evaluation.candidates import Candidate
from latentab.evaluation.comparison import Comparison
from latentab.evaluation.cross_validation import cross_validate, wants_cross_validation
from latentab.evaluation.intervals import corrected_t, interval_notes, resampling_units
from latentab.learned.fitting import NO_AIDS, Aids
from latentab.models.metrics import Metric
from latentab.progress import progress_bar

Verdict = Literal["helps", "no clear difference", "hurts"]


@dataclass(frozen=True)
class Gain:
    """One model's score against another's, in the metric's units and positive when better."""

    value: float
    low: float | None
    """The 95% interval. Both ends are None if the test rows are too few to give one."""
    high: float | None

    @property
    def direction(self) -> int:
        """1 if the whole interval is above zero, -1 if it is below, and 0 otherwise."""
        if self.low is None or self.high is None:
            return 0
        return int(self.low > 0) - int(self.high < 0)

    def formatted(self) -> tuple[str, str]:
        """Return the value and the interval as text, with as many digits as the interval needs."""
        assert self.low is not None
        assert self.high is not None
        digits = max(1 - math.floor(math.log10(self.high - self.low or 1e-3)), 0)
        # The reader judges by the sign of each end, so neither may be rounded to zero.
        while any(end and not round(end, digits) for end in (self.low, self.high)):
            digits += 1
        value, low, high = (f"{x:+.{digits}f}" for x in (self.value, self.low, self.high))
        return value, f"95% interval {low} to {high}"


@dataclass(frozen=True)
class HistoryLift(Gain):
    """The gain of the best raw model over the same model without the history columns."""

    without: float
    """The test score without them."""
    beats_constant: bool
    """As for ``Lift``, of the model with them."""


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
        if not self.direction or self.disagrees_with_champion or self.is_hollow:
            return "no clear difference"
        return "helps" if self.direction > 0 else "hurts"

    def sentence(self, metric: Metric) -> str:
        """Return the verdict, both lifts and what the champion uses, in plain words."""
        parts = (
            self._about_history(metric),
            self._about_lift(metric),
            self._about_stored(),
            self._about_champion(),
        )
        return " ".join(part for part in (*parts, *self.notes) if part)

    def record(self, metric: Metric) -> dict[str, Any]:
        """Return the keys that the manifest and ``run --json`` hold."""
        keys = ("value", "low", "high", "from_embeddings", "from_scores", "method", "notes")
        lift = {key: getattr(self, key) for key in keys}
        return {
            "lift": lift,
            "stored_lift": self.stored and asdict(self.stored),
            "history_lift": self.history and {key: getattr(self.history, key) for key in keys[:3]},
            "without_history": self.history and self.history.without,
            "verdict": self.verdict,
            "sentence": self.sentence(metric),
        }

    def _about_history(self, metric: Metric) -> str:
        if self.history is None:
            return ""
        direction, doubt = self.history.direction, ""
        if direction > 0 and not self.history.beats_constant:
            direction, doubt = 0, ", but it predicts no better than a constant"
        outcome = {1: "helps", 0: "makes no clear difference", -1: "hurts"}[direction]
        if self.history.low is None:
            return f"History {outcome}: the test rows hold too few independent rows to tell."
        value, interval = self.history.formatted()
        return (
            f"History {outcome}: a lift of {value} in {metric.title} over the source columns alone "
            f"({interval}){doubt}."
        )

    def _about_lift(self, metric: Metric) -> str:
        opening = {
            "helps": "The learned columns help",
            "no clear difference": "The learned columns make no clear difference",
            "hurts": "The learned columns hurt",
        }[self.verdict]
        if self.low is None:
            return f"{opening}: the test rows hold too few independent rows to tell."
        value, interval = self.formatted()
        doubt = ", but the validation rows disagree" if self.disagrees_with_champion else ""
        if self.is_hollow:
            doubt = ", but they predict no better than a constant"
        return (
            f"{opening}: a lift of {value} in {metric.title} over the best raw model "
            f"({interval}){doubt}."
        )

    def _about_stored(self) -> str:
        if self.stored is None or self.stored.low is None:
            return ""
        value, interval = self.stored.formatted()
        gain = "a clear gain" if self.beats_constant else "probably by fitting less noise"
        reading = {1: gain, 0: "which may be chance", -1: "a clear loss"}
        return (
            f"Simply added to a plain LightGBM, they give it a lift of {value} ({interval}), "
            f"{reading[self.stored.direction]}."
        )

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
    comparison: Comparison, rows: Rows, config: RunConfig, aids: Aids = NO_AIDS
) -> Lift:
    """Measure both lifts on the test rows or, for a small table, by cross-validating ``rows``."""
    folds = _cross_validated_gains(rows, config, aids)
    if len(folds) >= 2:
        n_folds, repeats = config.evaluation.folds, config.evaluation.repeats
        total, stored, embeddings, skill = np.mean(folds, axis=0).tolist()
        skill_margin: float | None = corrected_t([fold[3] for fold in folds], n_folds)
        margins = (corrected_t([fold[i] for fold in folds], n_folds) for i in (0, 1))
        bounds, stored_bounds = map(_interval, (total, stored), margins)
        method, notes = f"{repeats} × {n_folds}-fold cross-validation, corrected for overlap", []
    else:
        total, stored, embeddings = _gains(comparison)
        skill, skill_margin = comparison.over_constant(comparison.best_learned)
        bounds = comparison.bounds(comparison.best_learned)
        stored_bounds = comparison.bounds(comparison.plain_stored, comparison.plain_raw)
        method = f"paired bootstrap of test {resampling_units(comparison.test_rows)[1]}"
        notes = interval_notes(comparison.test_rows)
    return Lift(
        total,
        *bounds,
        from_embeddings=embeddings,
        from_scores=total - embeddings,
        method=method,
        stored=Gain(stored, *stored_bounds),
        champion=comparison.champion.predictor.candidate,
        notes=tuple(notes),
        beats_constant=skill_margin is not None and skill > skill_margin,
    )


def _cross_validated_gains(rows: Rows, config: RunConfig, aids: Aids) -> list[tuple[float, ...]]:
    """Return the gains of each fold that can be scored; none if the table is large enough."""
    if not wants_cross_validation(rows, config):
        return []
    gains, n_fits = [], config.evaluation.folds * config.evaluation.repeats
    with progress_bar("Cross-validating") as advance:
        for fold in cross_validate(rows, config, aids):
            gains.append((*_gains(fold), fold.over_constant(fold.best_learned)[0]))
            advance(len(gains) / n_fits)
    return [gain for gain in gains if not np.isnan(gain).any()]


def _gains(comparison: Comparison) -> tuple[float, float, float]:
    """Return the lift, the stored lift, and the lift without the scores."""
    return (
        comparison.gain(comparison.best_learned),
        comparison.gain(comparison.plain_stored, comparison.plain_raw),
        comparison.gain(comparison.best_without_scores),
    )


def _interval(value: float, margin: float | None) -> tuple[float | None, float | None]:
    return (None, None) if margin is None else (value - margin, value + margin)
