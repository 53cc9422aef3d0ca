"""The baseline for a question about the future: it will be the same as last time."""

import numpy as np
import polars as pl

from latentab.data.rows import Rows
from latentab.models.metrics import Metric


def constant_prediction(train: Rows) -> np.ndarray:
    """Return what a model with no features predicts: the mean, or the classes' shares."""
    target = train.target
    assert target is not None
    if not target.classes:
        return target.untransformed(np.average(train.fit_labels[:, None], 0, train.weights))
    sizes = np.bincount(train.labels.astype(int), train.weights, len(target.classes))
    return sizes[-target.n_outputs :] / sizes.sum()


def from_last_time(train: Rows, theirs: np.ndarray, last: np.ndarray, metric: Metric) -> np.ndarray:
    """Turn the ``last`` labels, which are NaN if there are none, into predictions.

    A number or a class is predicted as it is. Where the metric needs probabilities, they are the
    classes' shares among the ``train`` rows whose own last labels, ``theirs``, were the same.
    """
    target, constant = train.target, constant_prediction(train)
    assert target is not None
    if not target.classes:
        return np.where(np.isnan(last), constant, last)[:, None]
    size, labels = len(target.classes), train.labels.astype(int)
    before, now = (np.nan_to_num(each, nan=size).astype(int) for each in (theirs, last))
    counts = np.zeros((size + 1, size))
    np.add.at(counts, (before, labels), train.weights / train.weights.mean())
    counts += counts.sum(axis=0) / counts.sum()  # one row's worth, for a case that is rare
    if metric.of_classes:
        counts[:size] = np.eye(size)
    return (counts / counts.sum(axis=1, keepdims=True))[now, -target.n_outputs :]


def last_known_labels(rows: Rows) -> np.ndarray:
    """Return each row's latest label, of the same id, that was known at its time."""
    if rows.entities is None or rows.times is None:
        return np.full(len(rows), np.nan)
    both = pl.DataFrame({"id": rows.entities, "at": rows.times, "label": rows.labels})
    wait = max(rows.label_delay or 0, rows.gap)
    known = both.filter(rows.labelled).with_columns(pl.col("at") + wait).sort("at")
    found = both.with_row_index().drop("label").sort("at")
    found = found.join_asof(
        known, on="at", by="id", allow_exact_matches=wait > rows.gap, check_sortedness=False
    )
    return found.sort("index")["label"].to_numpy()
