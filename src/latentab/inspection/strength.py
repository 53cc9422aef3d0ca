"""Measuring how well a single column predicts the target."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from latentab.data.rows import Rows

_MIN_LABELLED = 30
_ROWS_PER_BIN, _MIN_BINS, _MAX_BINS = 20, 4, 256


@dataclass(frozen=True)
class Labels:
    """The target of some rows, prepared for scoring single columns against it."""

    labelled: np.ndarray
    """A mask of the rows that have a label."""
    values: np.ndarray
    """For the labelled rows, the class indices or, for regression, the centred ranks.

    Using ranks stops outliers from dominating the result.
    """
    n_classes: int
    """The number of classes, or 0 for regression."""

    @classmethod
    def of(cls, rows: Rows) -> Self | None:
        """Return None if there are too few labelled rows, or if their labels are all the same."""
        values = rows.labels[rows.labelled]
        if rows.target is None or len(values) < _MIN_LABELLED or not np.ptp(values):
            return None
        if rows.target.classes:
            return cls(rows.labelled, values.astype(np.int64), len(rows.target.classes))
        ranks = pl.Series(values).rank().to_numpy()
        return cls(rows.labelled, ranks - ranks.mean(), 0)

    def explained_by(self, levels: np.ndarray, repeats_only: bool = False) -> float:
        """Return the leave-one-out R² of predicting the target by its mean within each level.

        ``levels`` gives each row's category or bin as an integer. For classification, the target is
        one-hot encoded. With ``repeats_only``, rows that are alone in their level are not scored.
        """
        levels, y = levels[self.labelled], self.values
        n_others = np.bincount(levels)[levels] - 1
        divisor = np.maximum(n_others, 1)
        if self.n_classes:
            shares = np.bincount(y) / len(y)
            baseline = 1 - 2 * shares[y] + shares @ shares
            _, cell, sizes = np.unique(
                levels * self.n_classes + y, return_inverse=True, return_counts=True
            )
            same = sizes[cell]
            squares = np.bincount(levels, same)[levels] - 2 * same + 1
            errors = 1 - 2 * (same - 1) / divisor + squares / divisor**2
        else:
            baseline = y**2
            errors = (y - (np.bincount(levels, y)[levels] - y) / divisor) ** 2
        alone = n_others == 0
        counted = ~alone if repeats_only else np.ones(len(y), bool)
        if counted.sum() < _MIN_LABELLED or not (total := baseline[counted].sum()):
            return 0.0
        return float(1 - np.where(alone, baseline, errors)[counted].sum() / total)

    def smoothness(self, levels: np.ndarray) -> float:
        """Return the correlation between the mean targets of adjacent levels."""
        levels = levels[self.labelled]
        y = self.values == np.bincount(self.values).argmax() if self.n_classes else self.values
        sizes = np.bincount(levels)
        means = np.bincount(levels, y)[sizes > 0] / sizes[sizes > 0]
        centred = means - means.mean()
        return float(centred[1:] @ centred[:-1] / (centred @ centred)) if centred.any() else 1.0


def bins_of(numbers: np.ndarray) -> np.ndarray:
    """Return each value's quantile bin. Missing and very frequent values get their own bins."""
    present = np.sort(numbers[np.isfinite(numbers)])
    n_bins = min(max(len(present) // _ROWS_PER_BIN, _MIN_BINS), _MAX_BINS)
    if not len(present):
        return np.zeros(len(numbers), np.int64)
    positions = np.arange(1, n_bins) * len(present) // n_bins
    edges = present[positions]
    shared = edges[edges == present[np.maximum(positions - 1, 0)]]
    bins = np.searchsorted(edges, numbers, "right") + np.searchsorted(shared, numbers, "left")
    return np.where(np.isfinite(numbers), bins + 1, 0)


def levels_of(text: pl.Series) -> np.ndarray:
    """Return an integer code for each string, with 0 for null."""
    return text.rank("dense").fill_null(0).to_numpy().astype(np.int64)
