"""The interface of a downstream model, and the matrices that it is given."""

import gzip
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from latentab.config import BoostingSettings
from latentab.data.target import Target
from latentab.encoders.inputs import MISSING, UNSEEN, Inputs

# The cost of a round, in cells. A column's histogram costs about this many rows of it.
_EASY_WORK, _COLUMN_OVERHEAD = 2e6, 2000


@dataclass(frozen=True)
class Matrix:
    """Features by position: boosters never see the user's column names."""

    values: np.ndarray
    """``[rows, features]`` float32, NaN where missing. Category codes come first."""
    n_categories: int = 0
    embedding: range = range(0)
    """Which features are an embedding, whose columns must keep their relative sizes."""

    @classmethod
    def raw(cls, typed: Inputs) -> Self:
        """A null category is a category of its own, and an unseen one is missing."""
        codes = np.where(typed.codes == UNSEEN, np.nan, typed.codes - MISSING)
        return cls(np.hstack([codes, typed.numbers], dtype=np.float32), codes.shape[1])

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])


@dataclass(frozen=True)
class Sample:
    """Labelled rows to fit on or to stop on."""

    matrix: Matrix
    labels: np.ndarray
    weights: np.ndarray
    start: np.ndarray | None = None
    """``[rows, n_outputs]`` margins to boost from."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        start = None if self.start is None else self.start[rows]
        return type(self)(self.matrix[rows], self.labels[rows], self.weights[rows], start)

    @property
    def unit_weights(self) -> np.ndarray:
        """Averaging 1, since boosters' limits on leaves count in units of weight."""
        return self.weights / self.weights.mean()


@dataclass(frozen=True)
class Boosting:
    """The settings that the boosters share, scaled to the table."""

    learning_rate: float
    max_rounds: int
    patience: int
    leaves: int
    min_leaf_rows: int
    column_share: float
    max_bins: int
    seed: int

    @classmethod
    def scaled(cls, settings: BoostingSettings, raw: Matrix, target: Target, seed: int) -> Self:
        """From the raw features alone, so that every candidate of a run gets the same settings.

        A table that costs more for each round takes larger steps, and fewer.
        """
        n_rows, n_features = raw.values.shape
        column_share = min(0.8, 3 / np.sqrt(n_features)) if n_features > 100 else 0.8
        work = n_features * (n_rows * column_share + _COLUMN_OVERHEAD) * target.n_outputs
        rate = settings.learning_rate or min(0.05 * max(work / _EASY_WORK, 1) ** 0.5, 0.2)
        return cls(
            learning_rate=float(rate),
            max_rounds=settings.max_rounds or int(np.clip(3000 * _EASY_WORK / work, 150, 3000)),
            patience=settings.patience or max(round(2.5 / rate), 10),
            leaves=min(max(n_rows // 16, 8), 31) if n_rows < 100_000 else 127,
            min_leaf_rows=min(max(n_rows // 25, 2), 20),
            column_share=float(column_share),
            max_bins=255 if n_features <= 100 else min(max(n_rows // 8, 15), 63),
            seed=seed,
        )


class Model(ABC):
    @classmethod
    @abstractmethod
    def fit(
        cls, train: Sample, validation: Sample | None, target: Target, boosting: Boosting
    ) -> Self:
        """Keep only the rounds up to the best on ``validation``; without it, ``max_rounds``."""

    def refit(self, train: Sample, target: Target, boosting: Boosting) -> Self:
        """On other rows, repeating what was chosen on validation rows."""
        return self.fit(train, None, target, replace(boosting, max_rounds=self.n_rounds))

    @abstractmethod
    def margins(self, matrix: Matrix) -> np.ndarray:
        """``[rows, n_outputs]``, not counting the ``start`` that it was boosted from."""

    @property
    @abstractmethod
    def n_rounds(self) -> int:
        """Boosting rounds, trees or epochs; 0 where there is no such thing."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """In the library's own format, never a pickle."""

    @classmethod
    @abstractmethod
    def from_bytes(cls, stored: bytes) -> Self: ...

    def save(self, path: Path) -> None:
        path.write_bytes(gzip.compress(self.to_bytes(), compresslevel=1, mtime=0))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.from_bytes(gzip.decompress(path.read_bytes()))


class ArrayModel(Model):
    """Held as named arrays, for libraries whose own format is a pickle or changes with releases."""

    def __init__(self, **arrays: np.ndarray | float) -> None:
        self.arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}

    @property
    def n_rounds(self) -> int:
        return int(self.arrays.get("n_rounds", 0))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self.arrays)

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(**safetensors.numpy.load(stored))
