"""The numpy arrays that an encoder takes as input."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

# Category codes. The levels seen in training are numbered from FIRST_LEVEL, most frequent first.
UNSEEN, MISSING, FIRST_LEVEL = 0, 1, 2


@dataclass(frozen=True)
class Inputs:
    """The features of some rows, as a matrix of numbers and a matrix of category codes."""

    numbers: np.ndarray
    """A float32 array of shape ``[rows, numbers]``, in which NaN marks a missing value."""
    codes: np.ndarray
    """An int32 array of shape ``[rows, categories]``."""
    cardinalities: tuple[int, ...]
    """The number of codes in each categorical column, including ``UNSEEN`` and ``MISSING``."""
    sources: tuple[int, ...]
    """For each column of ``numbers``, the position of the table column that it comes from.

    A date or a text becomes several numbers, which are adjacent.
    """
    category_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows])

    def sample(self) -> Self:
        """Return up to 100,000 rows for estimating quantiles. Every call returns the same rows."""
        return self[np.random.default_rng(0).permutation(len(self))[:100_000]]


@dataclass(frozen=True)
class Examples:
    """Features together with their labels and sample weights."""

    inputs: Inputs
    labels: np.ndarray
    """Class indices, or the standardised target for regression. NaN marks an unlabelled row."""
    weights: np.ndarray

    @property
    def n_labelled(self) -> int:
        return int((~np.isnan(self.labels)).sum())


@dataclass(frozen=True)
class Members:
    """Which labels each cross-fitted network may use, and which networks embed new rows."""

    sees: np.ndarray
    """A ``[members, training rows]`` mask that is true where the member may use the row's label."""
    serving: tuple[int, ...]
    """The members whose outputs are averaged to embed a row that was not in the training set."""
