"""The arrays that an encoder is given."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

# Category codes. Known levels count up from FIRST_LEVEL, commonest first.
UNSEEN, MISSING, FIRST_LEVEL = 0, 1, 2


@dataclass(frozen=True)
class Inputs:
    numbers: np.ndarray
    """``[rows, numbers]`` float32; NaN is a missing value."""
    codes: np.ndarray
    """``[rows, categories]`` int32."""
    cardinalities: tuple[int, ...]
    sources: tuple[int, ...]
    """For each number, the position of its source column; one column's numbers are adjacent."""
    category_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows])

    def sample(self) -> Self:
        """Enough rows for quantiles, the same ones at every call."""
        return self[np.random.default_rng(0).permutation(len(self))[:100_000]]


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    labels: np.ndarray
    """Class positions, or a standardised number; NaN marks an unlabelled row."""
    weights: np.ndarray

    @property
    def n_labelled(self) -> int:
        return int((~np.isnan(self.labels)).sum())


@dataclass(frozen=True)
class Members:
    """Which labels each network of a cross-fitted encoder may use."""

    sees: np.ndarray
    """``[members, training rows]`` bool."""
    serving: tuple[int, ...]
    """The members whose mean embeds a row that none of them was trained on."""
