"""From a model's margins to what a user acts on: probabilities, a class, or a range of values.

Everything here is fitted on validation rows, and is stored with the predictor.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from latentab.base.errors import InputError
from latentab.config import Learning, Roles
from latentab.data.rows import Rows
from latentab.data.target import Target, class_probabilities
from latentab.models.links import to_predictions
from latentab.models.metrics import Metric

# Half the 99th percentile of chi-squared, with one and with two degrees of freedom.
_CLEAR_GAIN = {1: 3.32, 2: 4.61}
_MAX_RESIDUALS, _ROWS_PER_BAND, _MAX_BANDS = 1000, 200, 8


@dataclass(frozen=True)
class Spread:
    """Split conformal prediction, with residuals that are scaled by their usual size."""

    centres: list[float]
    sizes: list[float]
    """The mean size of a residual where the model's margin is at each of the ``centres``."""
    residuals: list[float]
    """Evenly spaced order statistics of the scaled absolute residuals, the largest included."""
    n_rows: int

    @classmethod
    def fit(cls, margins: np.ndarray, labels: np.ndarray) -> Self:
        errors, n_rows = np.abs(labels - margins), len(labels)
        n_bands = min(max(n_rows // _ROWS_PER_BAND, 1), _MAX_BANDS)
        bands = np.array_split(np.argsort(margins, kind="stable"), n_bands)
        centres = [float(margins[band].mean()) for band in bands]
        sizes = [float(errors[band].mean() + 0.05 * errors.mean()) or 1.0 for band in bands]
        scaled = np.sort(errors / np.interp(margins, centres, sizes))
        n_kept = min(n_rows, _MAX_RESIDUALS)
        ranks = -(-np.arange(1, n_kept + 1) * n_rows // n_kept)
        return cls(centres, sizes, scaled[ranks - 1].tolist(), n_rows)

    @property
    def highest_level(self) -> float:
        return self.n_rows / (self.n_rows + 1)

    def reach(self, margins: np.ndarray, level: float) -> np.ndarray:
        """Return how far each interval extends to either side of its margin."""
        if not 0 < level <= self.highest_level:
            raise InputError(
                f"--interval must be above 0 and, with {self.n_rows:,} validation rows, at most "
                f"{np.floor(self.highest_level * 1e4) / 1e4:g}. Write 90% as 0.9."
            )
        rank = int(np.ceil(level * (self.n_rows + 1) - 1e-9))
        place = -(-rank * len(self.residuals) // self.n_rows) - 1
        return self.residuals[place] * np.interp(margins, self.centres, self.sizes)


@dataclass(frozen=True)
class Decision:
    """The default leaves a model's predictions as they are."""

    slope: float = 1.0
    intercept: float = 0.0
    """The logits become ``slope * logit + intercept``: Platt's scaling, or a temperature."""
    threshold: float | None = None
    """The second class is predicted from this probability up. None means the likelier class."""
    non_negative: bool = False
    spread: Spread | None = field(default=None, repr=False)

    @classmethod
    def fit(
        cls,
        margins: np.ndarray,
        rows: Rows,
        tilt: list[float] | None,
        train: Rows,
        config: Learning,
    ) -> Self:
        """``margins`` are those of the validation ``rows``, without the ``tilt``."""
        target = rows.target
        assert target is not None
        if not target.classes:
            never_below = config.non_negative and bool(train.labels[train.labelled].min() >= 0)
            return cls(non_negative=never_below, spread=Spread.fit(margins[:, 0], rows.fit_labels))
        found = cls(*_calibration(margins, rows, target)) if config.calibrate else cls()
        return found.with_threshold(found.predictions(margins, tilt, target), rows, config)

    def with_threshold(self, predictions: np.ndarray, rows: Rows, config: Learning) -> Self:
        if config.threshold is None and config.costs is None:
            return self
        return replace(self, threshold=_threshold(predictions[:, 0], rows, config))

    @property
    def is_calibrated(self) -> bool:
        return (self.slope, self.intercept) != (1, 0)

    def corrected(self, margins: np.ndarray) -> np.ndarray:
        return self.slope * margins + self.intercept

    def predictions(
        self, margins: np.ndarray, tilt: list[float] | None, target: Target
    ) -> np.ndarray:
        values = to_predictions(self.corrected(margins) + (tilt or 0), target)
        return np.maximum(values, 0) if self.non_negative else values

    def classes(self, predictions: np.ndarray) -> np.ndarray:
        """Return the position of each row's predicted class."""
        if self.threshold is None:
            return class_probabilities(predictions).argmax(axis=1)
        return (predictions[:, 0] >= self.threshold).astype(np.int64)

    def as_scored(self, predictions: np.ndarray, metric: Metric) -> np.ndarray:
        """Return what ``metric`` must be given to judge the classes that are really predicted."""
        if self.threshold is None or not metric.of_classes:
            return predictions
        return self.classes(predictions)[:, None].astype(np.float64)

    def bounds(self, margins: np.ndarray, level: float, target: Target) -> np.ndarray:
        """Return ``[rows, 2]``: a range that holds the true value with probability ``level``."""
        assert self.spread is not None
        return self.predictions(margins + [-1, 1] * self.spread.reach(margins, level), None, target)


def check_decision(config: Roles, target: Target) -> None:
    for key in ("threshold", "costs"):
        if getattr(config, key) is not None and target.task != "binary":
            raise InputError(f"{key} is for two classes, but {target.column!r} is {target.task}.")


def counts_by_threshold(shares: np.ndarray, rows: Rows) -> tuple[np.ndarray, ...]:
    """Return the distinct probabilities from the highest down, and the weight of the positive and
    of the negative rows that have at least each."""
    distinct, ranks = np.unique(-shares, return_inverse=True)
    by_class = (rows.labels, 1 - rows.labels)
    return -distinct, *(np.cumsum(np.bincount(ranks, rows.weights * own)) for own in by_class)


def _calibration(margins: np.ndarray, rows: Rows, target: Target) -> tuple[float, float]:
    """Return the best slope and intercept if a likelihood-ratio test favours them, else 1 and 0."""
    from scipy import optimize

    from latentab.evaluation.intervals import independent_rows

    labels, weights = rows.labels.astype(np.int64), rows.weights / rows.weights.sum()
    is_binary, every = target.task == "binary", np.arange(len(labels))
    truth = labels[:, None] if is_binary else labels[:, None] == np.arange(target.n_outputs)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        shares = to_predictions(values[0] * margins + values[1] * is_binary, target)
        errors = weights[:, None] * (shares - truth)
        given = np.maximum(class_probabilities(shares)[every, labels], 1e-15)
        return -weights @ np.log(given), np.array([(errors * margins).sum(), errors.sum()])

    if not (np.isfinite(margins).all() and np.ptp(labels)):
        return 1.0, 0.0
    start = np.array([1.0, 0.0])
    best = optimize.minimize(loss, start, jac=True, bounds=[(0.2, 5), (-10, 10)])
    if independent_rows(rows) * (loss(start)[0] - best.fun) < _CLEAR_GAIN[1 + is_binary]:
        return 1.0, 0.0
    return round(float(best.x[0]), 4), round(float(best.x[1]), 4) * is_binary


def _threshold(shares: np.ndarray, rows: Rows, config: Learning) -> float:
    if isinstance(config.threshold, float):
        return config.threshold
    levels, hits, alarms = counts_by_threshold(shares, rows)
    # The first option flags no row.
    hits, alarms, edges = np.r_[0, hits], np.r_[0, alarms], np.r_[1, levels, 0]
    misses, passes = hits[-1] - hits, alarms[-1] - alarms

    def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
        return part / np.maximum(whole, 1e-300)

    if costs := config.costs:
        merits = -costs.false_positive * alarms - costs.false_negative * misses
    else:
        f1, other_f1 = (ratio(2 * right, 2 * right + alarms + misses) for right in (hits, passes))
        merits = {
            "f1": f1,
            "macro_f1": f1 + other_f1,
            "accuracy": hits + passes,
            "balanced_accuracy": ratio(hits, hits[-1]) + ratio(passes, alarms[-1]),
        }[str(config.threshold)]
    best = int(merits.argmax())
    return float(edges[best : best + 2].mean())
