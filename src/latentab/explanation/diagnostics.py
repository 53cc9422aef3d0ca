"""How a champion's predictions compare with the truth, beyond its one metric."""

import numpy as np

from latentab.data.rows import Rows
from latentab.data.target import class_probabilities
from latentab.evaluation.decision import counts_by_threshold
from latentab.evaluation.predictor import Predictor
from latentab.explanation.record import (
    Bin,
    ClassDiagnostics,
    Coverage,
    Cut,
    NumberDiagnostics,
    ResidualBand,
)

_MAX_BINS, _ROWS_PER_BIN = 10, 30
_TOP_SHARES, _LEVELS = (0.01, 0.05, 0.1, 0.2, 0.5), (0.5, 0.8, 0.9, 0.95)


def diagnose_classes(champion: Predictor, rows: Rows, predictions: np.ndarray) -> ClassDiagnostics:
    target, decision, labels = champion.target, champion.decision, rows.labels.astype(np.int64)
    size, guessed = len(target.classes), decision.classes(predictions)
    thresholds: list[Cut] = []
    top: list[Cut] = []
    if target.task == "binary":
        stated, happened = predictions[:, 0], labels
        thresholds, top = _cuts(stated, rows) if labels.any() else ([], [])
    else:
        stated, happened = class_probabilities(predictions).max(axis=1), guessed == labels
    bins = [
        Bin(
            predicted=np.average(stated[own], weights=rows.weights[own]),
            observed=np.average(happened[own], weights=rows.weights[own]),
            rows=len(own),
        )
        for own in _bins(stated)
    ]
    return ClassDiagnostics(
        classes=target.class_names,
        confusion=np.bincount(labels * size + guessed, None, size**2).reshape(size, -1).tolist(),
        threshold=decision.threshold,
        calibrated=decision.is_calibrated,
        calibration=bins,
        calibration_error=sum(abs(b.predicted - b.observed) * b.rows for b in bins) / len(rows),
        thresholds=thresholds,
        top=top,
    )


def diagnose_numbers(champion: Predictor, rows: Rows, margins: np.ndarray) -> NumberDiagnostics:
    decision, target = champion.decision, champion.target
    predicted = decision.predictions(margins, None, target)[:, 0]
    residuals, coverage = rows.labels - predicted, []
    for level in _LEVELS:
        if decision.spread and level <= decision.spread.highest_level:
            low, high = decision.bounds(margins, level, target).T
            covered = ((low <= rows.labels) & (rows.labels <= high)).mean()
            coverage.append(Coverage(level=level, covered=covered, width=(high - low).mean()))
    bands = [
        ResidualBand(
            predicted=predicted[own].mean(),
            quantiles=np.quantile(residuals[own], [0.05, 0.25, 0.5, 0.75, 0.95]).tolist(),
        )
        for own in _bins(predicted)
    ]
    edges = np.linspace(np.quantile(residuals, 0.005), np.quantile(residuals, 0.995), 31)
    counts = np.histogram(residuals.clip(edges[0], edges[-1]), edges)[0]
    return NumberDiagnostics(
        residuals=bands, histogram=counts.tolist(), edges=edges.tolist(), coverage=coverage
    )


def _bins(predictions: np.ndarray) -> list[np.ndarray]:
    """Return the positions of the rows in bins of about equal size. Ties share a bin."""
    n_bins = min(max(len(predictions) // _ROWS_PER_BIN, 1), _MAX_BINS)
    edges = np.quantile(predictions, np.arange(1, n_bins) / n_bins)
    places = np.searchsorted(edges, predictions)
    return [np.flatnonzero(places == place) for place in np.unique(places)]


def _cuts(shares: np.ndarray, rows: Rows) -> tuple[list[Cut], list[Cut]]:
    levels, hits, alarms = counts_by_threshold(shares, rows)
    flagged = (hits + alarms) / rows.weights.sum()

    def cut(place: int, threshold: float) -> Cut:
        return Cut(
            threshold=threshold,
            flagged=flagged[place],
            precision=hits[place] / (hits + alarms)[place],
            recall=hits[place] / hits[-1],
        )

    grid = [step / 100 for step in range(1, 100) if step / 100 <= levels[0]]
    tops = np.unique(np.searchsorted(flagged, np.array(_TOP_SHARES) - 1e-9))
    return (
        [cut(int((levels >= threshold).sum()) - 1, threshold) for threshold in grid],
        [cut(place, levels[place]) for place in tops],
    )
