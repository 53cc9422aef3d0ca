"""Metrics, in a form that is cheap to score again under a bootstrap's row weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from latentab.base.errors import InputError, did_you_mean
from latentab.data.target import Target, class_probabilities
from latentab.models.base import Sample
from latentab.models.links import to_predictions

ByWeights = Callable[[np.ndarray], float]


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    tasks: tuple[str, ...]
    sign: int
    """1 where higher is better, -1 where lower is."""
    bind: Callable[[np.ndarray, np.ndarray], ByWeights]
    """Takes labels and predictions, and returns a function from row weights to the score."""

    @property
    def of_classes(self) -> bool:
        """Whether it reads only the predicted class, and so depends on any threshold."""
        return self.name in ("accuracy", "macro_f1")

    def score(self, labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
        return self.bind(labels, predictions)(weights)


def _auroc(labels: np.ndarray, predictions: np.ndarray) -> ByWeights:
    shares = predictions[:, 0]
    positives, negatives = np.flatnonzero(labels == 1), np.flatnonzero(labels != 1)
    negatives = negatives[shares[negatives].argsort()]
    # For each positive, how many negatives lie below it, without and with those that tie.
    below, up_to = (shares[negatives].searchsorted(shares[positives], s) for s in ("left", "right"))

    def score(weights: np.ndarray) -> float:
        own, lowest = weights[positives], np.zeros(len(negatives) + 1)
        np.cumsum(weights[negatives], dtype=np.float64, out=lowest[1:])
        pairs, wins = own.sum() * lowest[-1], (own * (lowest[below] + lowest[up_to])).sum() / 2
        return float(wins / pairs) if pairs else float("nan")

    return score


def _average_precision(labels: np.ndarray, predictions: np.ndarray) -> ByWeights:
    """As scikit-learn's. With many classes, the mean over those that occur."""
    classes = range(predictions.shape[1]) if predictions.shape[1] > 1 else [1]
    ranks = [np.unique(-shares, return_inverse=True)[1] for shares in predictions.T]

    def score(weights: np.ndarray) -> float:
        found = []
        for own, positive in zip(ranks, classes, strict=True):
            if (hits := np.bincount(own, weights * (labels == positive))).any():
                flagged = np.maximum(np.cumsum(np.bincount(own, weights)), 1e-300)
                found.append(hits @ (np.cumsum(hits) / flagged) / hits.sum())
        return float(np.mean(found)) if found else float("nan")

    return score


def _mean_of(each: np.ndarray) -> ByWeights:
    return lambda weights: float((each * weights).sum() / weights.sum())


def _accuracy(labels: np.ndarray, predictions: np.ndarray) -> ByWeights:
    return _mean_of(class_probabilities(predictions).argmax(axis=1) == labels)


def _log_loss(labels: np.ndarray, predictions: np.ndarray) -> ByWeights:
    given = class_probabilities(predictions)[np.arange(len(labels)), labels.astype(np.int64)]
    return _mean_of(-np.log(np.maximum(given, 1e-15)))


def _rmse(labels: np.ndarray, predictions: np.ndarray) -> ByWeights:
    squared = _mean_of((predictions[:, 0] - labels) ** 2)
    return lambda weights: squared(weights) ** 0.5


def _mae(labels: np.ndarray, predictions: np.ndarray) -> ByWeights:
    return _mean_of(np.abs(predictions[:, 0] - labels))


def _relative_errors(labels: np.ndarray, predictions: np.ndarray, power: int) -> ByWeights:
    """A label of 0 has no relative error, and is left out."""
    counted = labels != 0
    each = np.abs(predictions[counted, 0] / labels[counted] - 1) ** power

    def score(weights: np.ndarray) -> float:
        total = weights[counted].sum()
        return float(each @ weights[counted] / total) ** (1 / power) if total else float("nan")

    return score


def _macro_f1(labels: np.ndarray, predictions: np.ndarray) -> ByWeights:
    """The mean F1 of the classes that occur among the labels or the predictions."""
    shares = class_probabilities(predictions)
    true, guessed = labels.astype(np.int64), shares.argmax(axis=1)

    def score(weights: np.ndarray) -> float:
        count = partial(np.bincount, minlength=shares.shape[1])
        hits = count(true, weights * (true == guessed))
        sizes = count(true, weights) + count(guessed, weights)
        return float((2 * hits[sizes > 0] / sizes[sizes > 0]).mean())

    return score


# The first that suits a task is its default.
METRICS = {
    metric.name: metric
    for metric in (
        Metric("auroc", "AUROC", ("binary",), 1, _auroc),
        Metric("accuracy", "accuracy", ("binary", "multiclass"), 1, _accuracy),
        Metric("log_loss", "log loss", ("binary", "multiclass"), -1, _log_loss),
        Metric("macro_f1", "macro-F1", ("binary", "multiclass"), 1, _macro_f1),
        Metric(
            "average_precision",
            "average precision",
            ("binary", "multiclass"),
            1,
            _average_precision,
        ),
        Metric("rmse", "RMSE", ("regression",), -1, _rmse),
        Metric("mae", "MAE", ("regression",), -1, _mae),
        Metric("mape", "MAPE", ("regression",), -1, partial(_relative_errors, power=1)),
        Metric("rmspe", "RMSPE", ("regression",), -1, partial(_relative_errors, power=2)),
    )
}


def metrics_for(target: Target) -> dict[str, Metric]:
    return {name: metric for name, metric in METRICS.items() if target.task in metric.tasks}


def choose_metric(name: str | None, target: Target) -> Metric:
    suitable = metrics_for(target)
    if name is None:
        return next(iter(suitable.values()))
    if name not in suitable:
        raise InputError(
            f"no metric {name!r} for a {target.task} task. {did_you_mean(name, suitable)}"
        )
    return suitable[name]


def training_loss(margins: np.ndarray, rows: Sample, target: Target) -> float:
    """Return the loss that models minimise: log loss, or the RMSE of the transformed target."""
    if target.classes:
        return _log_loss(rows.labels, to_predictions(margins, target))(rows.weights)
    return _rmse(rows.labels, margins)(rows.weights)
