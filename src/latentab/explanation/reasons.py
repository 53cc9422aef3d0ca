"""Why a row got its prediction: the source columns that move it most.

A column's effect is how far the prediction moves when that column alone is set to its typical
value, less the mean of that over a sample of training rows. If the model is a sum of functions of
single columns, this is the column's Shapley value, at a small fraction of the cost.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentab.encoders.inputs import Inputs
from latentab.evaluation.predictor import Predictor
from latentab.explanation.sources import SourceColumn, copy_of, stacked

# Each column that is tried costs one more prediction of every row.
MAX_REASONS = 14
MAX_BACKGROUND, _MIN_BACKGROUND, _BACKGROUND_WORK, _CELLS_AT_ONCE = 400, 32, 20_000, 1_000_000


class Reasons:
    def __init__(
        self, champion: Predictor, sources: Sequence[SourceColumn], background: Inputs
    ) -> None:
        """``background`` is a random sample of the rows that the champion was trained on."""
        self.champion, self.sources, self.typical = champion, sources, _typical(background)
        n_rows = np.clip(_BACKGROUND_WORK // len(sources), _MIN_BACKGROUND, MAX_BACKGROUND)
        self.background = rows = background[:n_rows]
        size, moves = max(_CELLS_AT_ONCE // (rows.numbers.size + rows.codes.size), 1), []
        for start in range(0, len(sources), size):
            changed = [source.replaced(rows, self.typical) for source in sources[start:][:size]]
            moves.append(self._outputs(stacked(changed)))
        after = np.concatenate(moves).reshape(len(sources), len(rows), -1)
        self.means = ((before := self._outputs(rows)) - after).mean(axis=1)
        self.strengths = np.abs(before - after - self.means[:, None]).max(axis=2)

    def columns(self, typed: Inputs, count: int) -> dict[str, np.ndarray]:
        """Return ``reason_1``, ``reason_1_effect`` and so on, the strongest first."""
        tried, every = self._to_try(typed, MAX_REASONS), np.arange(len(typed))
        before = self._outputs(typed)
        output, effects = before.argmax(axis=1), np.empty(tried.shape)
        for slot, chosen in enumerate(tried.T):
            changed = copy_of(typed)
            for position in np.unique(chosen):
                self.sources[position].overwrite(changed, self.typical, every[chosen == position])
            effects[:, slot] = (before - self._outputs(changed) - self.means[chosen])[every, output]
        names, made = np.array([source.name for source in self.sources]), {}
        order = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :count]
        for rank, slots in enumerate(order.T, 1):
            made[f"reason_{rank}"] = names[tried[every, slots]]
            made[f"reason_{rank}_effect"] = effects[every, slots]
        return made

    def _to_try(self, typed: Inputs, most: int) -> np.ndarray:
        """Return ``[rows, most]`` positions of columns. Of a wide table, each row tries those that
        moved the background rows with the most similar values the furthest."""
        if len(self.sources) <= most:
            return np.tile(np.arange(len(self.sources)), (len(typed), 1))
        from sklearn.tree import DecisionTreeRegressor

        expected = np.empty((len(typed), len(self.sources)), np.float32)
        for position, source in enumerate(self.sources if len(typed) else ()):
            known, given = (
                np.hstack([rows.numbers[:, source.numbers], rows.codes[:, source.codes]])
                for rows in (self.background, typed)
            )
            tree = DecisionTreeRegressor(max_leaf_nodes=16, min_samples_leaf=2, random_state=0)
            expected[:, position] = tree.fit(known, self.strengths[position]).predict(given)
        return np.argpartition(-expected, most, axis=1)[:, :most]

    def _outputs(self, typed: Inputs) -> np.ndarray:
        """Return values in the target's units, or each class's log-odds against the rest."""
        champion = self.champion
        predictions = champion.predictions(champion.feature_model.features_of(typed))
        if not champion.target.classes:
            return predictions
        shares = predictions.clip(1e-12, 1 - 1e-12)
        return np.log(shares / (1 - shares))


def _typical(rows: Inputs) -> Inputs:
    """Return one row of the commonest categories and the medians, missing where most are."""
    ordered, n_present = np.sort(rows.numbers, axis=0), (~np.isnan(rows.numbers)).sum(axis=0)
    middles = np.where(2 * n_present > len(rows), n_present // 2, len(rows) - 1)
    codes = np.array([[np.bincount(column).argmax() for column in rows.codes.T]], np.int32)
    return replace(rows, numbers=np.take_along_axis(ordered, middles[None], 0), codes=codes)
