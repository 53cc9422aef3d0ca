"""One-hot encode, standardise and impute, for models that accept only complete numbers."""

from collections.abc import Mapping

import numpy as np

from latentab.models.base import Matrix

_MAX_LEVELS, _MAX_HOT_COLUMNS = 200, 1000
_LARGEST = 8


def fit_dense(train: Matrix) -> dict[str, np.ndarray]:
    """Return the numbers of levels, the means and the scales that ``to_dense`` needs."""
    n_categories = train.n_categories
    codes, numbers = np.hsplit(train.values, [n_categories])
    most = min(max(_MAX_HOT_COLUMNS // max(n_categories, 1), 3), _MAX_LEVELS)
    present = np.ma.masked_invalid(numbers.astype(np.float64))
    spreads = present.std(axis=0).filled(0)
    if train.embedding:
        together = np.array(train.embedding) - n_categories
        spreads[together] = np.sqrt(np.mean(spreads[together] ** 2))
    return {
        "levels": np.minimum(np.nan_to_num(codes).max(axis=0) + 1, most).astype(np.int64),
        "centres": present.mean(axis=0).filled(0).astype(np.float32),
        "spreads": np.where(spreads > 1e-12, spreads, 1).astype(np.float32),
    }


def to_dense(matrix: Matrix, fitted: Mapping[str, np.ndarray]) -> np.ndarray:
    """Encode the rows. A missing number becomes the mean, and a rare or unseen category all 0."""
    codes, numbers = np.hsplit(matrix.values, [matrix.n_categories])
    hot = (
        column[:, None] == np.arange(n) for column, n in zip(codes.T, fitted["levels"], strict=True)
    )
    standard = np.nan_to_num((numbers - fitted["centres"]) / fitted["spreads"])
    return np.hstack([*hot, standard.clip(-_LARGEST, _LARGEST)], dtype=np.float32)
