"""The metric by category, by band of a number and by period."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import special

from latentab.data.kinds import as_datetime, as_number, as_text, kind_of
from latentab.data.rows import Rows
from latentab.evaluation.intervals import Estimate, metric_interval
from latentab.explanation.record import Slice
from latentab.models.metrics import Metric

MISSING = "(missing)"
_MIN_ROWS, _MIN_SHARE, _MIN_OF_A_CLASS = 30, 0.01, 5
_MAX_LEVELS, _MAX_NAMED_LEVELS, _N_BANDS, _MAX_PERIODS = 12, 200, 5, 14
_PERIODS = ("%Y-%m-%d %H:00", "%Y-%m-%d", "%G week %V", "%Y-%m", "%Y Q%q", "%Y")


def measure_slices(
    columns: Sequence[tuple[pl.Series, bool]],
    named: Sequence[str],
    rows: Rows,
    predictions: np.ndarray,
    metric: Metric,
    n_resamples: int,
    seed: int,
) -> list[Slice]:
    """Return the slices, weakest first. Each column comes with whether it holds categories.

    Of a column that is not ``named``, only slices that are large enough to judge are kept.
    """
    rows, found = replace(rows, frame=pl.DataFrame({"row": np.arange(len(rows))})), []
    least = max(_MIN_ROWS, _MIN_SHARE * len(rows))
    for values, is_category in columns:
        is_named = values.name in named
        for label, mask in _parts(
            values, is_category, _MAX_NAMED_LEVELS if is_named else _MAX_LEVELS
        ):
            own = rows.where(mask)
            is_large = len(own) >= least and _has_both_classes(own, metric)
            if is_named or (is_large and len(own) < len(rows)):
                estimate = metric_interval(metric, own, predictions[mask], n_resamples, seed)
                found.append((values.name, label, len(own), estimate, is_large))
    overall = metric.score(rows.labels, predictions, rows.weights)
    # Bonferroni's correction, as a factor by which each 95% interval is widened.
    widening = max(special.ndtri(1 - 0.05 / max(len(found), 1)) / 1.96, 1)
    slices = [
        Slice(
            column=column,
            value=label,
            rows=n_rows,
            score=None if np.isnan(estimate.value) else estimate.value,
            low=estimate.low,
            high=estimate.high,
            weak=is_large and _is_worse(estimate, overall, widening, metric),
        )
        for column, label, n_rows, estimate, is_large in found
    ]
    return sorted(slices, key=lambda s: np.inf if s.score is None else metric.sign * s.score)


def _has_both_classes(rows: Rows, metric: Metric) -> bool:
    """A metric of ranking is decided by the rows of the rarer class."""
    if metric.name not in ("auroc", "average_precision"):
        return True
    return len(rows) - np.bincount(rows.labels.astype(int)).max() >= _MIN_OF_A_CLASS


def _is_worse(estimate: Estimate, overall: float, widening: float, metric: Metric) -> bool:
    if (best := estimate.high if metric.sign > 0 else estimate.low) is None:
        return False
    return bool(metric.sign * (overall - estimate.value) > widening * abs(best - estimate.value))


def _parts(values: pl.Series, is_category: bool, most: int) -> Iterator[tuple[str, np.ndarray]]:
    kind = kind_of(values.dtype)
    if kind == "datetime" and not is_category:
        labels, most = _periods(values), _MAX_NAMED_LEVELS
    elif kind == "number" and not is_category and values.n_unique() > _MAX_LEVELS:
        labels = _bands(as_number(values).to_numpy())
    else:
        labels = as_text(values)
    labels = labels.fill_null(MISSING).alias("label")
    commonest = labels.value_counts().sort(["count", "label"], descending=[True, False])
    for label in commonest["label"].head(most):
        yield label, (labels == label).to_numpy()


def _periods(times: pl.Series) -> pl.Series:
    """Name each time by the shortest kind of period that gives few enough of them."""
    local = times if getattr(times.dtype, "time_zone", None) else as_datetime(times)
    is_daily = (local == local.dt.truncate("1d")).all()
    for form in _PERIODS[is_daily:]:
        if (labels := local.dt.strftime(form)).n_unique() <= _MAX_PERIODS:
            break
    return labels


def _bands(numbers: np.ndarray) -> pl.Series:
    """Cut at quantiles. A band includes its lower edge."""
    if not len(present := numbers[np.isfinite(numbers)]):
        return pl.Series([None] * len(numbers), dtype=pl.String)
    cuts = np.unique(np.quantile(present, np.arange(1, _N_BANDS) / _N_BANDS, method="nearest"))
    # A value that fills several bands, such as 0, is cut off from those above it.
    if cuts[0] == present.min() < present.max():
        cuts = np.unique([present[present > cuts[0]].min(), *cuts[1:]])
    for digits in range(3, 18):
        edges = np.array([float(f"{cut:.{digits}g}") for cut in cuts])
        if (np.abs(edges - cuts) <= np.diff(np.r_[present.min(), cuts]).min() / 20).all():
            break
    shown = [f"{edge:,.15g}" if abs(edge) >= 10_000 else f"{edge:.15g}" for edge in edges]
    names = [f"below {shown[0]}", *map("{} to below {}".format, shown, shown[1:])]
    labels = pl.Series([*names, f"{shown[-1]} or more"])
    found = labels.gather(np.searchsorted(edges, numbers, side="right"))
    return found.scatter(np.flatnonzero(np.isnan(numbers)), None)
