"""Target encoding: the mean label of each category, and of each pair of categories.

Trees find it hard to use a column with thousands of levels, and harder to use two of them
together. These statistics give the trees behind the scores one number for each instead.

Each member (see ``folds.py``) has statistics of its own, from only the labels that it may see. So
a row's label never reaches the member that makes the row's stored values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from latentab.data.target import Target
from latentab.learned.folds import FoldPlan
from latentab.models.base import Matrix, Sample

# Trees split a column with fewer levels well enough by themselves.
_MIN_LEVELS = 20
# These bound the width of the trees' input, and each member's size on disk.
_MAX_COLUMNS, _MAX_VALUES = 48, 1_000_000
_MAX_CELLS = 25_000_000
# A mean is pulled toward the overall mean as if by this many more rows.
_SMOOTHING = 5.0
# Codes are float32, which holds whole numbers only up to 2**24.
_CODE_BITS = 25


@dataclass(frozen=True)
class TargetStatistics:
    pairs: np.ndarray
    """``[statistics, 2]`` positions of category columns. A single column is paired with itself."""
    keys: Sequence[np.ndarray]
    """For each pair, the sorted combinations of levels that the training rows hold."""
    means: Sequence[np.ndarray]
    """For each pair, ``[members, keys + 1, outputs]``: the mean label less the overall mean. The
    last entry is 0, and stands for any other combination."""

    @classmethod
    def fit(cls, train: Sample, plan: FoldPlan, target: Target) -> Self | None:
        """Return None if no column has enough levels to need statistics."""
        n_columns = min(_MAX_COLUMNS, _MAX_CELLS // len(train.labels))
        pairs = _choose_pairs(train.matrix, n_columns // target.n_outputs)
        if not pairs:
            return None
        most, outcomes = _MAX_VALUES // (len(pairs) * target.n_outputs), _outcomes(train, target)
        keys, means = [], []
        for pair in pairs:
            own = _keys(train.matrix, pair)
            distinct, counts = np.unique(own, return_counts=True)
            keys.append(known := np.sort(distinct[np.argsort(-counts, kind="stable")[:most]]))
            places = _places(known, own)
            each = (
                _means(places[sees], outcomes[sees], train.weights[sees], len(known))
                for sees in plan.members.sees
            )
            means.append(np.stack(list(each)))
        return cls(np.array(pairs), keys, means)

    @property
    def columns(self) -> np.ndarray:
        """The positions of the columns that have a statistic of their own."""
        return self.pairs[self.pairs[:, 0] == self.pairs[:, 1], 0]

    def locate(self, raw: Matrix) -> np.ndarray:
        """Return ``[statistics, rows]``: where each row's levels are in ``keys``."""
        found = (_places(k, _keys(raw, p)) for k, p in zip(self.keys, self.pairs, strict=True))
        return np.stack(list(found))

    def values(self, places: np.ndarray, member: int) -> np.ndarray:
        """Return the statistics of rows whose labels the member has not seen."""
        return np.hstack([m[member, p] for m, p in zip(self.means, places, strict=True)])

    def training_values(
        self, train: Sample, plan: FoldPlan, target: Target, member: int
    ) -> np.ndarray:
        """Return statistics for the rows that the member's trees are fitted on.

        A mean that includes the row's own label would teach the trees to trust it too much. So a
        row's statistics come from the labels that both this member and the row's own member see.
        That also keeps out the row's group, and under a split by time its future.
        """
        sees = plan.members.sees
        train, folds, sees = train[sees[member]], plan.folds[sees[member]], sees[:, sees[member]]
        outcomes = _outcomes(train, target)
        values = np.zeros((len(folds), len(self.keys), target.n_outputs), np.float32)
        for position, places in enumerate(self.locate(train.matrix)):
            for fold in np.unique(folds):
                own = folds == fold
                used = sees[fold] & ~own
                n_keys = len(self.keys[position])
                means = _means(places[used], outcomes[used], train.weights[used], n_keys)
                values[own, position] = means[places[own]]
        return values.reshape(len(folds), -1)

    def arrays(self) -> dict[str, np.ndarray]:
        keys = {f"keys_{i}": each for i, each in enumerate(self.keys)}
        means = {f"means_{i}": each for i, each in enumerate(self.means)}
        return {"pairs": self.pairs, **keys, **means}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        positions = range(len(arrays["pairs"]))
        keys, means = ([arrays[f"{name}_{i}"] for i in positions] for name in ("keys", "means"))
        return cls(arrays["pairs"], keys, means)


def _choose_pairs(raw: Matrix, most: int) -> list[tuple[int, int]]:
    """Return each column with many levels, then its pairs, those with most levels first."""
    levels = np.nan_to_num(raw.values[:, : raw.n_categories]).max(axis=0)
    # An id tells nothing of other rows, alone or in a pair.
    usable = [i for i in np.argsort(-levels, kind="stable") if 1 < levels[i] < len(raw.values)]
    singles = [(i, i) for i in usable if levels[i] >= _MIN_LEVELS]
    pairs = [(i, j) for i, j in combinations(usable[:most], 2) if levels[i] >= _MIN_LEVELS]
    return [*singles, *sorted(pairs, key=lambda pair: -levels[pair[1]])][:most]


def _keys(raw: Matrix, pair: Sequence[int]) -> np.ndarray:
    """Return one integer for each row's two levels. An unseen level counts as a level."""
    first, second = (np.nan_to_num(raw.values[:, i], nan=-1).astype(np.int64) + 1 for i in pair)
    return first << _CODE_BITS | second


def _places(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    places = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where(known[places] == keys, places, len(known)).astype(np.int32)


def _outcomes(train: Sample, target: Target) -> np.ndarray:
    """Return ``[rows, outputs]``: the label, or for many classes one indicator for each."""
    labels = train.labels[:, None]
    return labels == np.arange(target.n_outputs) if target.task == "multiclass" else labels


def _means(
    places: np.ndarray, outcomes: np.ndarray, weights: np.ndarray, n_keys: int
) -> np.ndarray:
    means = np.zeros((n_keys + 1, outcomes.shape[1]), np.float32)
    if len(places):
        weights = weights / weights.mean()
        sizes = np.bincount(places, weights, n_keys + 1) + _SMOOTHING
        for output, values in enumerate(outcomes.T):
            excess = weights * (values - np.average(values, weights=weights))
            means[:-1, output] = (np.bincount(places, excess, n_keys + 1) / sizes)[:-1]
    return means
