"""The interface of a downstream model, and the matrices that it is given."""

import gzip
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import safetensors.numpy

from latentab.base.errors import InputError, quoted
from latentab.config.sections import BoostingSettings
from latentab.data.target import Target
from latentab.encoders.inputs import MISSING, UNSEEN, Inputs

# The cost of a boosting round is counted in cells. A table below the first figure is cheap. Each
# column costs as much again as the second figure's number of rows, for its histogram.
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

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, values=self.values[rows])


@dataclass(frozen=True)
class Sample:
    """Labelled rows to fit on or to stop on."""

    matrix: Matrix
    labels: np.ndarray
    weights: np.ndarray
    start: np.ndarray | None = None
    """``[rows, n_outputs]`` margins to boost from."""
    binned: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """Where a library keeps these rows in its own form, for all the fits on them."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        start = None if self.start is None else self.start[rows]
        return type(self)(self.matrix[rows], self.labels[rows], self.weights[rows], start)

    @property
    def unit_weights(self) -> np.ndarray:
        """The weights scaled to a mean of 1, since boosters measure a leaf's size in weight."""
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
    l2: float = 0.0
    """A penalty on leaf values, added to the library's own."""
    random_thresholds: bool = False
    """Whether LightGBM tries one random threshold for each feature, as extra trees do."""
    n_settings: int = 1
    """How many settings of the trees ``tuning.py`` may try for each model."""
    own: Mapping[str, Any] = field(default_factory=dict)
    """The user's parameters for the one model that is being fitted. They override ours."""

    def with_own(self, parameters: Mapping[str, Any]) -> Self:
        """A model that the user has set up is theirs, so it is not tuned."""
        return replace(self, own=parameters, n_settings=1) if parameters else self

    @classmethod
    def scaled(cls, settings: BoostingSettings, raw: Matrix, target: Target, seed: int) -> Self:
        """Derive the settings from the raw features, so that every candidate gets the same.

        The more a round costs, the higher the learning rate, and the fewer the rounds and the
        tree settings that are tried.
        """
        n_rows, n_features = raw.values.shape
        column_share = min(0.8, 3 / math.sqrt(n_features)) if n_features > 100 else 0.8
        # With many classes, the embedding and the scores are most of a candidate's columns.
        n_columns = n_features + 3 * target.n_outputs * (target.task == "multiclass")
        work = n_columns * (n_rows * column_share + _COLUMN_OVERHEAD) * target.n_outputs
        rate = settings.learning_rate or min(0.05 * max(work / _EASY_WORK, 1) ** 0.5, 0.2)
        return cls(
            learning_rate=float(rate),
            max_rounds=settings.max_rounds or int(np.clip(3000 * _EASY_WORK / work, 150, 3000)),
            patience=settings.patience or max(round(2.5 / rate), 10),
            leaves=min(max(n_rows // 16, 8), 31) if n_rows < 100_000 else 127,
            min_leaf_rows=min(max(n_rows // 25, 2), 20),
            column_share=column_share,
            max_bins=255 if n_features <= 100 else min(max(n_rows // 8, 15), 63),
            seed=seed,
            n_settings=1 + (work <= 4 * _EASY_WORK) + 2 * (work <= _EASY_WORK),
        )


class Model(ABC):
    """A fitted model. Its outputs are *margins*: logits for classes, or the transformed value."""

    tunable: ClassVar[frozenset[str]] = frozenset()
    """The fields of ``Boosting`` that are worth choosing on validation rows."""
    fixed_parameters: ClassVar[frozenset[str]] = frozenset()
    """The library's parameters that ``model_settings`` may not set."""
    rounds_parameter: ClassVar[str | None] = None
    """The library's name for the most rounds, trees or epochs."""

    @classmethod
    @abstractmethod
    def parameter_names(cls) -> Mapping[str, str]:
        """Map each name that ``model_settings`` may use to the library's main name for it."""

    @classmethod
    @abstractmethod
    def fit(
        cls, train: Sample, validation: Sample | None, target: Target, boosting: Boosting
    ) -> Self:
        """Fit, and keep the rounds up to the best on ``validation``, or else ``max_rounds``."""

    def refit(self, train: Sample, target: Target, boosting: Boosting) -> Self:
        """Fit a new model on other rows, repeating what validation rows chose for this one."""
        own = {
            k: self.n_rounds if k == self.rounds_parameter else v for k, v in boosting.own.items()
        }
        return self.fit(train, None, target, replace(boosting, max_rounds=self.n_rounds, own=own))

    @abstractmethod
    def margins(self, matrix: Matrix) -> np.ndarray:
        """Return ``[rows, n_outputs]`` margins, without any ``start`` that it was boosted from."""

    @property
    @abstractmethod
    def n_rounds(self) -> int:
        """Boosting rounds, trees or epochs; 0 where there is no such thing."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """Return the model in its library's own format, never as a pickle."""

    @classmethod
    @abstractmethod
    def from_bytes(cls, stored: bytes) -> Self: ...

    def save(self, path: Path) -> None:
        path.write_bytes(gzip.compress(self.to_bytes(), compresslevel=4, mtime=0))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.from_bytes(gzip.decompress(path.read_bytes()))


def keywords_of(*estimators: type) -> dict[str, str]:
    """Return ``parameter_names`` for the parameters that these classes have in common."""
    names = (set(inspect.signature(estimator).parameters) for estimator in estimators)
    return {name: name for name in sorted(set.intersection(*names))}


def check_objective(given: Any, allowed: set[str]) -> None:
    """Another objective would need another link between margins and predictions."""
    if given not in allowed:
        raise InputError(
            f"for this target, the objective must be one of {quoted(sorted(allowed))}."
        )


class ArrayModel(Model):
    """A model kept as named arrays, because its library can only save it as a pickle."""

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
