"""95% intervals for the difference between two models."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from latentab.data.rows import Rows
from latentab.models.metrics import Metric

_QUANTILE = 0.975


def resampling_units(rows: Rows) -> tuple[np.ndarray, str]:
    """A code for each row, shared by rows that are not independent; and what the units are."""
    if rows.groups is not None:
        return rows.groups, "groups"
    if rows.times is None:
        return np.arange(len(rows)), "rows"
    instants, positions = np.unique(rows.times, return_inverse=True)
    if len(instants) == 1:
        return np.arange(len(rows)), "rows"
    # About √n blocks of √n instants: both the blocks and their number grow with the period.
    n_blocks = min(max(round(len(instants) ** 0.5), 5), len(instants))
    return positions * n_blocks // len(instants), "time blocks"


def paired_bootstrap(
    metric: Metric,
    rows: Rows,
    better: np.ndarray,
    baseline: np.ndarray,
    n_resamples: int,
    seed: int,
) -> float | None:
    """The interval's half-width, from the same resampled units for both models' predictions.

    It is Student's t on the bootstrap's standard error, since percentiles are too narrow when
    there are few groups or blocks. With two classes, the rarer one's units are what is few. None
    where there is only one.
    """
    units, _ = resampling_units(rows)
    n_units, rng = int(units.max()) + 1, np.random.default_rng(seed)
    n_telling = n_units
    if rows.target and rows.target.task == "binary":
        n_telling = min(len(np.unique(units[rows.labels == label])) for label in (0, 1))
    if n_telling < 2:
        return None
    first, second = metric.bind(rows.labels, better), metric.bind(rows.labels, baseline)
    differences = []
    for _ in range(n_resamples):
        counts = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)
        weights = counts[units] * rows.weights
        differences.append(first(weights) - second(weights))
    error = np.nanstd(differences, ddof=1) * np.sqrt(n_telling / (n_telling - 1))
    return float(stats.t.ppf(_QUANTILE, n_telling - 1) * error)


def corrected_t(gains: Sequence[float], n_folds: int) -> float:
    """The half-width for the mean of repeated cross-validation's gains.

    The folds' training rows overlap, so their gains are correlated. Nadeau and Bengio's
    correction adds the ratio of test to training rows to the usual 1/n of the variance.
    """
    variance = np.var(gains, ddof=1) * (1 / len(gains) + 1 / (n_folds - 1))
    return float(stats.t.ppf(_QUANTILE, len(gains) - 1) * np.sqrt(variance))
