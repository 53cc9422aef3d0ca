"""95% intervals for one model's score, and for the difference between two models' scores.

They come from a cluster bootstrap: rows that are not independent, such as those of one customer or
one week, are resampled together. The half-width is Student's t times the bootstrap's standard
error, because percentile intervals are too narrow when there are few clusters.
benchmarks/coverage.py measures how often the intervals hold the true value.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from latentab.data.rows import Rows, consecutive, linked
from latentab.models.metrics import ByWeights, Metric

_QUANTILE = 0.975
# With fewer distinct times than this, resampling them tells nothing and only widens the interval.
_MIN_TIME_BLOCKS = 5
# Fewer ids than this, such as a firm's three shops, are the whole population and not a sample.
_MIN_ENTITIES = 20


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. The bounds are None if the rows are too few to give one."""

    value: float
    low: float | None
    high: float | None


def metric_interval(
    metric: Metric, rows: Rows, predictions: np.ndarray, n_resamples: int, seed: int
) -> Estimate:
    """Return one model's score on labelled rows, with an interval inside the metric's range.

    The value is NaN if the metric is undefined on these rows, as AUROC is with one class.
    """
    score = metric.bind(rows.labels, predictions)
    value, half_width = score(rows.weights), bootstrap(score, rows, n_resamples, seed)
    if half_width is None:
        return Estimate(value, None, None)
    if _is_share(metric):
        if not 1e-9 < value < 1 - 1e-9:
            # No resample differs, so use the binomial bound for "no exception in n trials".
            n_units = _effective_count(_entity_units(rows)[0], rows)
            bound = (1 - _QUANTILE) ** (1 / n_units)
            return Estimate(value, bound, 1.0) if value > 0.5 else Estimate(value, 0.0, 1 - bound)
        # On the logit scale the interval is lopsided near 0 and 1, as the score's errors are.
        reach = half_width / (value * (1 - value))
        low, high = special.expit(special.logit(value) + np.array([-reach, reach]))
        return Estimate(value, float(low), float(high))
    factor = float(np.exp(min(half_width / value, 50))) if value else 1.0
    return Estimate(value, value / factor, value * factor)


def paired_bootstrap(
    metric: Metric,
    rows: Rows,
    better: np.ndarray,
    baseline: np.ndarray,
    n_resamples: int,
    seed: int,
) -> float | None:
    """Return half the width of the interval for the difference between two models' scores.

    Both models' predictions are scored on the same resamples. The result is None if the rows count
    as fewer than two independent ones: one group, one row of a class, or one dominant weight.
    """
    first, second = metric.bind(rows.labels, better), metric.bind(rows.labels, baseline)
    return bootstrap(lambda w: first(w) - second(w), rows, n_resamples, seed)


def gain_bounds(
    metric: Metric, gain: float, half_width: float | None, baseline: float
) -> tuple[float | None, float | None]:
    """Return ``gain ± half_width``, cut to the gains that are possible over ``baseline``.

    Over an AUROC of 0.7, for example, no model can gain more than 0.3 or lose more than 0.7.
    """
    if half_width is None:
        return None, None
    worst, best = (-baseline, 1 - baseline) if _is_share(metric) else (-np.inf, baseline)
    low, high = max(gain - half_width, worst), min(gain + half_width, best)
    return min(low, gain), max(high, gain)


def corrected_t(gains: Sequence[float], n_folds: int, n_gains: int = 0) -> float:
    """Return half the width of the interval for the mean gain in repeated cross-validation.

    The folds' training rows overlap, so their gains are correlated. Nadeau and Bengio's
    correction adds the ratio of test to training rows to the usual 1/n of the variance.
    With ``n_gains``, it is the width to expect from that many such gains.
    """
    n_gains = n_gains or len(gains)
    variance = np.var(gains, ddof=1) * (1 / n_gains + 1 / (n_folds - 1))
    return float(stats.t.ppf(_QUANTILE, n_gains - 1) * np.sqrt(variance))


def stays_unclear(gains: Sequence[float], n_folds: int, n_gains: int) -> bool:
    """Whether the interval from all ``n_gains`` would hold 0 even if these were two standard errors
    too small. Stopping then can only turn a verdict into no clear difference."""
    if len(gains) < 3:
        return False
    largest = abs(np.mean(gains)) + 2 * np.std(gains, ddof=1) / np.sqrt(len(gains))
    return bool(largest < corrected_t(gains, n_folds, n_gains))


def resampling_units(rows: Rows) -> tuple[np.ndarray, str]:
    """Return a code for each row's cluster, and words for what the bootstrap resamples.

    Where it resamples both entities and blocks of time, the codes are those of the entities.
    """
    (units, name), blocks = _entity_units(rows), _time_blocks(rows)
    if blocks is None:
        return units, name
    if name in ("groups", "entities"):
        return units, f"{name} and time blocks"
    return blocks, "time blocks"


def independent_rows(rows: Rows) -> float:
    """Return how many independent rows of equal weight these rows are worth, at the least."""
    return _kish(np.bincount(_entity_units(rows)[0], rows.weights))


def interval_notes(rows: Rows) -> list[str]:
    """Return sentences on what an interval from these labelled rows does not cover."""
    notes = []
    if rows.times is not None and (n_times := len(np.unique(rows.times))) < _MIN_TIME_BLOCKS:
        dates = "one date" if n_times == 1 else f"only {n_times} dates"
        notes.append(
            f"The scored rows are from {dates}, so the interval does not cover change over time."
        )
    if (n_effective := _kish(rows.weights)) < len(rows) / 10:
        count = _effective_count(_entity_units(rows)[0], rows)
        result = "there is no interval" if count < 2 else "the interval is wide"
        notes.append(
            f"The weights are so uneven that the {len(rows):,} scored rows count as about "
            f"{n_effective:,.0f}, so {result}."
        )
    return notes


def bootstrap(statistic: ByWeights, rows: Rows, n_resamples: int, seed: int) -> float | None:
    """Return half the width of the interval for any function of the rows' weights."""
    blocks = _time_blocks(rows)
    by_time = 0 if blocks is None else _one_way(statistic, rows, blocks, n_resamples, seed)
    return _two_way(statistic, rows, blocks, by_time, n_resamples, seed)


def bootstrap_with_periods(
    mean: ByWeights,
    rows: Rows,
    periods: np.ndarray,
    values: np.ndarray,
    n_resamples: int,
    seed: int,
) -> float | None:
    """As ``bootstrap``, for the ``mean`` of some periods' ``values``, which are not resampled."""
    if len(values) < 2:
        return bootstrap(mean, rows, n_resamples, seed)
    by_time = stats.t.ppf(_QUANTILE, len(values) - 1) * stats.sem(values)
    return _two_way(mean, rows, periods, by_time, n_resamples, seed)


def _two_way(
    statistic: ByWeights,
    rows: Rows,
    blocks: np.ndarray | None,
    by_time: float,
    n_resamples: int,
    seed: int,
) -> float | None:
    """Two-way clustering, after Cameron, Gelbach and Miller: add the two variances, and take away
    the part that both count, which is that of one entity in one block."""
    width = _one_way(statistic, rows, units := _entity_units(rows)[0], n_resamples, seed)
    if blocks is not None:
        cells, by_cell = consecutive(units * (blocks.max() + 1) + blocks), width
        if cells.max() != units.max():
            by_cell = _one_way(statistic, rows, cells, n_resamples, seed)
        both = np.sqrt(np.maximum(width**2 + by_time**2 - by_cell**2, 0))
        width = float(np.max([width, by_time, both]))
    return width if np.isfinite(width) else None


def _one_way(
    statistic: ByWeights, rows: Rows, units: np.ndarray, n_resamples: int, seed: int
) -> float:
    """Return the half-width from resampling one kind of cluster; NaN if they are too few."""
    if (count := _effective_count(units, rows)) < 2:
        return np.nan
    n_units, rng, values = int(units.max()) + 1, np.random.default_rng(seed), []
    for _ in range(n_resamples):
        draws = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)
        values.append(statistic(draws[units] * rows.weights))
    defined = [value for value in values if not np.isnan(value)]
    if len(defined) < 2:
        return np.nan
    error = np.std(defined, ddof=1) * np.sqrt(count / (count - 1))
    return float(stats.t.ppf(_QUANTILE, count - 1) * error)


def _effective_count(units: np.ndarray, rows: Rows) -> float:
    """Return how many clusters of equal weight would give as precise a score.

    A few heavy rows decide a weighted score however many light ones there are. With two classes
    the count is that of the class with fewer.
    """
    if rows.target and rows.target.task == "binary":
        masks = rows.labels == 0, rows.labels == 1
        return min(_kish(np.bincount(units[mask], rows.weights[mask])) for mask in masks)
    totals = np.bincount(units, rows.weights)
    if (count := _kish(totals)) < 2:
        return count
    # A cluster adds to the variance by the square of its weight, so Kish's count is too high here.
    shares = totals / totals.sum()
    return max(float((shares**2).sum() / (shares**3).sum()), 2.0)


def _kish(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    if not weights.any():
        return 0.0
    shares = weights / weights.sum()
    return round(float(1 / (shares @ shares)), 6)


def _entity_units(rows: Rows) -> tuple[np.ndarray, str]:
    """Return codes shared by the rows of one group, one id or one set of copies, and their name."""
    if rows.groups is not None:
        return rows.units, "groups"
    if rows.entities is not None and _MIN_ENTITIES <= len(np.unique(rows.entities)) < len(rows):
        entities = linked(len(rows), rows.entities, rows.copies)
        # Copies at one date can chain most ids together, and the ids matter more.
        is_chained = np.bincount(entities).max() > len(rows) / _MIN_ENTITIES
        return consecutive(rows.entities) if is_chained else entities, "entities"
    return rows.units, "rows" if rows.units.max(initial=-1) + 1 == len(rows) else "distinct rows"


def _time_blocks(rows: Rows) -> np.ndarray | None:
    """Return each row's block of consecutive times, or None if there are too few times."""
    if rows.times is None:
        return None
    instants, positions = np.unique(rows.times, return_inverse=True)
    if len(instants) < _MIN_TIME_BLOCKS:
        return None
    # About √n blocks of √n instants: both the blocks and their number grow with the period.
    n_blocks = max(round(len(instants) ** 0.5), _MIN_TIME_BLOCKS)
    return positions * n_blocks // len(instants)


def _is_share(metric: Metric) -> bool:
    """Scores, such as AUROC, lie between 0 and 1. Losses, such as RMSE, are 0 or more."""
    return metric.sign > 0
