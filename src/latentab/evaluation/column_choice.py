"""Choosing, from hundreds of candidate columns, the few that help to predict the target."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from latentab.base.errors import InputError
from latentab.config import Learning
from latentab.config.sections import BoostingSettings
from latentab.data.rows import Rows
from latentab.derived.history.definition import Feature
from latentab.evaluation.intervals import paired_bootstrap
from latentab.models.base import Boosting, Matrix, Sample
from latentab.models.lightgbm_model import LightGBM
from latentab.models.links import to_predictions
from latentab.models.metrics import METRICS
from latentab.models.threads import limited_threads
from latentab.preprocessing.columns import Columns
from latentab.runtime.budget import share

_QUICK = BoostingSettings(learning_rate=0.1, max_rounds=200, patience=20)
# Quick aggregates may take this share of the columns, and linked ones that.
_QUICK_SHARE, _LINKED_SHARE = 1 / 3, 1 / 6
_RESAMPLES = 200


@limited_threads()
def choose_columns(
    rows: Rows, is_train: np.ndarray, candidates: Sequence[Feature], limit: int, config: Learning
) -> list[str]:
    """Return at most ``limit`` of the candidates, by recursive elimination with LightGBM.

    ``rows`` are labelled training and validation rows, and their other features are always used.
    Columns are ranked by their gain on the training rows. One validation period is too noisy to
    choose among hundreds, so it only stops the trees, and says whether linked columns help.
    """
    names = [feature.name for feature in candidates]
    others = rows.frame[[name for name in rows.frame.columns if name not in set(names)]]
    values = np.column_stack([_as_numbers(rows.frame[name], is_train) for name in names])
    trees = _Trees(rows, is_train, _other_features(others, is_train, config), values, config.seed)
    usable = _informative(values[is_train])
    quick, linked = (
        [i for i in usable if getattr(candidates[i], key)] for key in ("quick", "link")
    )
    # A question's baseline and its kinds of entity are read from these.
    kept = [i for i, f in enumerate(candidates) if f.essential]
    kept += trees.best(
        [i for i in quick if i not in kept], kept, int(_QUICK_SHARE * limit) - len(kept)
    )
    plain = trees.best([i for i in usable if i not in {*kept, *linked}], kept, limit - len(kept))
    before = kept + plain
    if added := trees.best(
        linked, before, min(max(int(_LINKED_SHARE * limit), 1), limit - len(kept))
    ):
        after = kept + plain[: limit - len(kept) - len(added)] + added
        before = after if trees.clearly_prefers(after, before) else before
    return [names[position] for position in sorted(before or [0])]


@dataclass(frozen=True)
class _Trees:
    """Quick models of the ``base`` features together with some columns of ``values``."""

    rows: Rows
    is_train: np.ndarray
    base: Matrix
    values: np.ndarray
    seed: int

    def best(self, columns: list[int], beside: list[int], limit: int) -> list[int]:
        """Return the columns with the most gain. They are ranked only if some had to go."""
        while len(columns) > limit > 0:
            gains = self._fit(beside + columns)[0].booster.feature_importance("gain")
            size = 2 * limit if len(columns) > 3 * limit else limit
            columns = [
                columns[i] for i in np.argsort(-gains[-len(columns) :], kind="stable")[:size]
            ]
        return columns[: max(limit, 0)]

    def clearly_prefers(self, ours: list[int], theirs: list[int]) -> bool:
        """Whether the validation loss is lower with our columns, by more than a 95% interval."""
        rows = self.rows.where(~self.is_train)
        rows, target = replace(rows, labels=rows.fit_labels), rows.target
        assert target is not None
        if not (theirs or self.base.values.shape[1]):
            return True
        margins = (
            model.margins(held_out.matrix) for model, held_out in map(self._fit, (ours, theirs))
        )
        first, second = (to_predictions(m, target) if target.classes else m for m in margins)
        loss = METRICS["log_loss" if target.classes else "rmse"]
        ours_loss, their_loss = (loss.score(rows.labels, p, rows.weights) for p in (first, second))
        margin = paired_bootstrap(loss, rows, first, second, _RESAMPLES, self.seed)
        return margin is not None and their_loss - ours_loss > margin

    def _fit(self, columns: list[int]) -> tuple[LightGBM, Sample]:
        """Return the model and its validation rows."""
        target = self.rows.target
        assert target is not None
        matrix = Matrix(
            np.hstack([self.base.values, self.values[:, columns]]), self.base.n_categories
        )
        sample = Sample(matrix, self.rows.fit_labels, self.rows.weights)
        train, validation = sample[self.is_train], sample[~self.is_train]
        boosting = Boosting.scaled(_QUICK, train.matrix, target, self.seed)
        boosting = replace(
            boosting, leaves=min(boosting.leaves, 15), max_bins=63, column_share=0.3, l2=10
        )
        with share(0.4):
            return LightGBM.fit(train, validation, target, boosting), validation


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


def _informative(values: np.ndarray) -> list[int]:
    """Return the positions of the columns that vary, and are not a copy of an earlier one."""
    first: dict[bytes, int] = {}
    for position, column in enumerate(values.T):
        if np.nanmax(column, initial=-np.inf) > np.nanmin(column, initial=np.inf):
            first.setdefault(hashlib.sha256(column.tobytes()).digest(), position)
    return list(first.values())
