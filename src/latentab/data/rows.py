"""A table in memory together with what its labels, weights, groups and times say."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl

from latentab.config import RunConfig
from latentab.data.kinds import as_clock, as_number, as_text, kind_of
from latentab.data.target import Target
from latentab.errors import InputError, quoted


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame
    target: Target | None
    labels: np.ndarray
    """NaN marks an unlabelled row."""
    weights: np.ndarray
    groups: np.ndarray | None
    """Codes from 0."""
    times: np.ndarray | None
    """Seconds, or the units of a numeric time column."""
    gap: float = 0.0
    """How late a label arrives, in the units of ``times``."""

    @classmethod
    def of(cls, frame: pl.DataFrame, config: RunConfig, target: Target | None) -> Self:
        n = len(frame)
        return cls(
            frame,
            target,
            target.encode(frame.get_column(target.column)) if target else np.full(n, np.nan),
            _weights(frame.get_column(config.weight)) if config.weight else np.ones(n),
            _groups(frame.get_column(config.group)) if config.group else None,
            _times(frame.get_column(config.time)) if config.time else None,
            _gap(config.split.gap, frame.get_column(config.time)) if config.time else 0.0,
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def labelled(self) -> np.ndarray:
        """A row of weight 0 counts as unlabelled."""
        return ~np.isnan(self.labels) & (self.weights > 0)

    @property
    def fit_labels(self) -> np.ndarray:
        """What models are fitted to."""
        return self.target.transformed(self.labels) if self.target else self.labels

    def where(self, mask: np.ndarray) -> Self:
        """The rows that are marked, or that are listed by position."""
        return type(self)(
            self.frame.filter(mask) if mask.dtype == bool else self.frame[mask],
            self.target,
            self.labels[mask],
            self.weights[mask],
            None if self.groups is None else np.unique(self.groups[mask], return_inverse=True)[1],
            None if self.times is None else self.times[mask],
            self.gap,
        )


def _weights(values: pl.Series) -> np.ndarray:
    weights = as_number(values).to_numpy()
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise InputError(
            f"weight column {values.name!r} must be 0 or more in every row, but is not in "
            f"{bad.sum():,}, such as {quoted(values.filter(bad), 3)}."
        )
    if not weights.any():
        raise InputError(f"weight column {values.name!r} is 0 in every row.")
    return weights


def _groups(values: pl.Series) -> np.ndarray:
    """A row with no group is a group of its own."""
    ranks = as_text(values).rank("dense").fill_null(0).to_numpy().astype(np.int64)
    alone = ranks == 0
    return np.where(alone, ranks.max(initial=0) + np.cumsum(alone), ranks) - 1


def _times(values: pl.Series) -> np.ndarray:
    times = as_clock(values).to_numpy()
    if n_missing := (~np.isfinite(times)).sum():
        raise InputError(f"time column {values.name!r} is missing in {n_missing:,} rows.")
    return times


def _gap(gap: float | timedelta | None, times: pl.Series) -> float:
    if not gap:
        return 0.0
    if isinstance(gap, timedelta) == (kind_of(times.dtype) == "number"):
        wanted = (
            "a plain number" if isinstance(gap, timedelta) else "a duration such as 7d or PT12H"
        )
        raise InputError(
            f"time column {times.name!r} has type {times.dtype}, so split.gap must be {wanted}."
        )
    return gap.total_seconds() if isinstance(gap, timedelta) else gap
