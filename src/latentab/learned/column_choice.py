"""Choosing, from hundreds of candidate columns, the few that help to predict the target."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from latentab.base.errors import InputError
from latentab.config import Learning
from latentab.config.sections import BoostingSettings
from latentab.data.rows import Rows
from latentab.data.target import Target
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.lightgbm_model import LightGBM
from latentab.models.threads import limited_threads
from latentab.models.tuning import validation_loss
from latentab.preprocessing.columns import Columns
from latentab.runtime.budget import share

_QUICK = BoostingSettings(learning_rate=0.1, max_rounds=200, patience=20)
_FEWEST = 5


@limited_threads()
def choose_columns(
    rows: Rows, is_train: np.ndarray, candidates: Sequence[str], limit: int, config: Learning
) -> list[str]:
    """Return at most ``limit`` of the candidates, by recursive elimination with LightGBM.

    ``rows`` are labelled training and validation rows, and their other features are always used.
    Each round keeps the columns with the most gain. The size with the least validation loss wins.
    """
    target = rows.target
    assert target is not None
    others = rows.frame[[name for name in rows.frame.columns if name not in set(candidates)]]
    base = _other_features(others, is_train, config)
    values = np.column_stack([_as_numbers(rows.frame[name], is_train) for name in candidates])
    kept = _informative(values[is_train])
    tried = []
    while len(kept):
        matrix = Matrix(np.hstack([base.values, values[:, kept]]), base.n_categories)
        sample = Sample(matrix, rows.fit_labels, rows.weights)
        with share(0.5):
            loss, gains = _fit(sample[is_train], sample[~is_train], target, config.seed)
        if len(kept) <= limit:
            tried.append((loss, len(kept), kept))
        if len(kept) <= min(2 * _FEWEST, limit):
            break
        size = _next_size(len(kept), limit)
        kept = np.sort(kept[np.argsort(-gains[-len(kept) :], kind="stable")[:size]])
    best = min(tried, key=lambda each: each[:2])[2] if tried else [0]
    return [candidates[position] for position in best]


def _next_size(size: int, limit: int) -> int:
    if size <= limit:
        return size // 2
    return 2 * limit if size > 3 * limit else limit


def _fit(train: Sample, validation: Sample, target: Target, seed: int) -> tuple[float, np.ndarray]:
    """Return the validation loss and each column's gain."""
    boosting = Boosting.scaled(_QUICK, train.matrix, target, seed)
    boosting = replace(
        boosting, leaves=min(boosting.leaves, 15), max_bins=63, column_share=0.3, l2=10
    )
    model = LightGBM.fit(train, validation, target, boosting)
    return validation_loss(model, validation, target), model.booster.feature_importance("gain")


def _other_features(frame: pl.DataFrame, is_train: np.ndarray, config: Learning) -> Matrix:
    try:
        columns = Columns.fit(frame.filter(is_train), config)
    except InputError:  # a table of labels may have no feature of its own
        return Matrix(np.empty((len(frame), 0), np.float32))
    return Matrix.raw(columns.transform(frame))


def _as_numbers(values: pl.Series, is_train: np.ndarray) -> np.ndarray:
    """A category becomes its rank by frequency, which is enough to tell whether it matters."""
    if values.dtype == pl.String:
        counts = values.filter(is_train).drop_nulls().alias("level").value_counts()
        levels = counts.sort("count", "level", descending=True)["level"]
        values = values.cast(pl.Enum(levels), strict=False).to_physical()
    return values.cast(pl.Float32).to_numpy()


def _informative(values: np.ndarray) -> np.ndarray:
    """Return the positions of the columns that vary, and are not a copy of an earlier one."""
    first: dict[bytes, int] = {}
    for position, column in enumerate(values.T):
        if np.nanmax(column, initial=-np.inf) > np.nanmin(column, initial=np.inf):
            first.setdefault(hashlib.sha256(column.tobytes()).digest(), position)
    return np.array(list(first.values()), int)
