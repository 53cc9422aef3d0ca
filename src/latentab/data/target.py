"""The target column: inferring its task and classes, and converting labels to and from numbers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError, quoted
from latentab.config import Learning
from latentab.config.run import Task, Transform
from latentab.data.kinds import as_number, as_text, kind_of
from latentab.data.magnitudes import finite_values, rescaling
from latentab.data.spelling import normalised, respelled

MAX_CLASSES = 200
MIN_LABELLED_ROWS = 20
_MAX_INTEGER_CLASSES = 20
_YES = ("1", "+1", "true", "t", "yes", "y", "on", "positive", "pos")
_NO = ("0", "-1", "false", "f", "no", "n", "off", "negative", "neg")
# The square of a much larger error would overflow.
_LARGEST = 1e100


@dataclass(frozen=True)
class Target:
    """A description of the target column.

    Throughout the package, predictions are arrays of shape ``[rows, n_outputs]``. They contain the
    predicted value for regression, the probability of the second class for binary classification,
    and one probability for each class for multiclass classification.
    """

    column: str
    task: Task
    classes: tuple[Any, ...] = ()
    """Sorted, but that of two classes the positive one comes last. Empty for regression."""
    transform: Transform | None = None
    """Models are fitted to the transformed target. Predictions are in the original units."""
    offset: float = 0.0
    scale: float = 1.0
    """Without a ``transform``, models are fitted to ``(target - offset) / scale``."""

    @classmethod
    def of(cls, values: pl.Series, config: Learning) -> Self:
        """Describe the target from its values and the settings, and check that the two agree."""
        transform = config.target_transform
        # A question's counts are amounts, however few of them there are.
        is_amount = (
            config.label and values.dtype.is_numeric() and values.drop_nulls().n_unique() > 2
        )
        target = cls.infer(
            values, config.task or ("regression" if transform or is_amount else None)
        )
        if target.task == "binary":
            target = target.with_positive(config.positive or _likely_positive(target, values))
        elif config.positive is not None:
            raise InputError(f"positive is for two classes, but {values.name!r} is {target.task}.")
        if config.balance_classes and not target.classes:
            raise InputError(
                f"balance_classes needs classes, but {values.name!r} is a regression target."
            )
        if transform:
            if target.classes:
                raise InputError(f"target_transform is for regression, not a {target.task} task.")
            floor, numbers = {"log": 0, "log1p": -1}[transform], as_number(values)
            if len(bad := numbers.filter(numbers <= floor)):
                raise InputError(
                    f"target_transform={transform} needs {values.name!r} above {floor}, but it is "
                    f"not in {len(bad):,} rows, such as {quoted(bad, 3)}."
                    + (" log1p allows zeros." if transform == "log" else "")
                )
        if target.classes or transform:
            return replace(target, transform=transform)
        if values.dtype.is_integer() and 2 * as_number(values).n_unique() < values.n_unique():
            raise InputError(
                f"target {values.name!r} differs only in digits that a 64-bit float cannot hold. "
                f"Subtract its smallest value, {values.min()!s}, first."
            )
        offset, scale = rescaling(finite_values(as_number(values)))
        return replace(target, offset=offset, scale=scale)

    @classmethod
    def infer(cls, values: pl.Series, task: Task | None = None) -> Self:
        """Describe the target from its values, inferring the task unless it is given."""
        name, kind = values.name, kind_of(values.dtype)
        if kind in ("datetime", "other"):
            raise InputError(f"target {name!r} has type {values.dtype}; use numbers or labels.")
        numeric = task == "regression" or (kind == "number" and not values.dtype.is_integer())
        if numeric:
            values = as_number(values)
            if n_infinite := (values.abs() > _LARGEST).sum():
                raise InputError(
                    f"target {name!r} is infinite in {n_infinite:,} rows. Make them null, which "
                    "means unlabelled, or remove them."
                )
        labelled = (normalised(values) if kind == "text" and not numeric else values).drop_nulls()
        if len(labelled) < MIN_LABELLED_ROWS:
            raise InputError(
                f"target {name!r} has {len(labelled)} labelled rows, and at least "
                f"{MIN_LABELLED_ROWS} are needed."
            )
        distinct = labelled.unique().sort()
        if len(distinct) == 1:
            raise InputError(
                f"target {name!r} has only one class or value ({quoted(distinct)} in all "
                f"{len(labelled):,} labelled rows), so there is nothing to learn."
            )
        task = task or _infer_task(distinct)
        if task == "regression":
            return cls(name, task)
        if len(distinct) > (limit := 2 if task == "binary" else MAX_CLASSES):
            raise InputError(
                f"target {name!r} has {len(distinct):,} classes ({quoted(distinct)}), and a {task} "
                f"task takes at most {limit}. Check --target and --task."
            )
        return cls(name, "binary" if len(distinct) == 2 else task, tuple(distinct))

    def with_positive(self, label: str) -> Self:
        known, dtype = pl.Series(self.class_names), str(pl.Series(self.classes).dtype)
        if (name := respelled(pl.Series([label]), known, dtype)[0]) not in self.class_names:
            raise InputError(
                f"positive is {label!r}, but the classes of {self.column!r} are "
                f"{quoted(self.class_names)}."
            )
        return self if name == self.class_names[1] else replace(self, classes=self.classes[::-1])

    @property
    def n_outputs(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1

    @cached_property
    def labels(self) -> np.ndarray:
        """The classes, as an array that positions can index."""
        return np.array(self.classes)

    @cached_property
    def class_names(self) -> list[str]:
        return as_text(pl.Series(self.classes)).to_list()

    @property
    def score_columns(self) -> list[str]:
        names = self.class_names[-self.n_outputs :] if self.classes else ["value"]
        return [f"score_{name}" for name in names]

    def encode(self, values: pl.Series) -> np.ndarray:
        """Return the target values or class indices as float64, with NaN for unlabelled rows."""
        if not self.classes:
            return as_number(values).to_numpy(writable=True)
        if isinstance(self.classes[0], float):
            # Convert the values as ``infer`` did, so that they match the classes.
            values = as_number(values)
        positions = {name: float(i) for i, name in enumerate(self.class_names)}
        names = respelled(values, pl.Series(self.class_names), str(pl.Series(self.classes).dtype))
        encoded = names.replace_strict(positions, default=None, return_dtype=pl.Float64)
        return encoded.to_numpy(writable=True)

    @property
    def is_rescaled(self) -> bool:
        return (self.offset, self.scale) != (0, 1)

    def transformed(self, values: np.ndarray) -> np.ndarray:
        if self.is_rescaled:
            return (values - self.offset) / self.scale
        return getattr(np, self.transform)(values) if self.transform else values

    def untransformed(self, values: np.ndarray) -> np.ndarray:
        if not self.transform:
            return values * self.scale + self.offset if self.is_rescaled else values
        # Clipping keeps an extreme prediction finite when it is stored as Float32.
        return (np.exp if self.transform == "log" else np.expm1)(np.clip(values, -85, 85))


def class_probabilities(predictions: np.ndarray) -> np.ndarray:
    """Return one column of probabilities for each class, as ``predict_proba`` does."""
    return np.hstack([1 - predictions, predictions]) if predictions.shape[1] == 1 else predictions


def says_which(target: Target) -> str | None:
    """Return the class that calls itself positive, as 1 does beside 0, or yes beside no."""
    words = [name.casefold() for name in target.class_names]
    pairs = zip(target.class_names, words, reversed(words), strict=True)
    return next((name for name, own, other in pairs if own in _YES and other in _NO), None)


def _likely_positive(target: Target, values: pl.Series) -> str:
    """What people want to find is usually the rarer class."""
    return says_which(target) or target.class_names[int(np.nanmean(target.encode(values)) <= 0.5)]


def _infer_task(distinct: pl.Series) -> Task:
    if len(distinct) == 2:
        return "binary"
    if kind_of(distinct.dtype) != "number":
        return "multiclass"
    numbers = distinct.to_numpy().astype(np.float64)
    # A few integers that lie close together, such as 1 to 5, are taken to be class labels. Widely
    # spaced ones, such as 0, 10, ... 100, are taken to be measurements.
    codes = (numbers % 1 == 0).all() and np.ptp(numbers) < 2 * len(numbers)
    return "multiclass" if codes and len(numbers) <= _MAX_INTEGER_CLASSES else "regression"
