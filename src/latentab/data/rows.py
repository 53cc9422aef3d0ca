"""A table in memory, with its labels, weights, groups and times as arrays."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from latentab.base.errors import InputError, Warn, quoted
from latentab.config import Roles
from latentab.config.durations import span_as_number
from latentab.data.clock import Clock
from latentab.data.kinds import as_clock, as_number, kind_of
from latentab.data.spelling import normalised
from latentab.data.target import Target
from latentab.data.zones import zone_of


@dataclass(frozen=True)
class Rows:
    """A frame, and one array for each column that has a role. All arrays have one value a row."""

    frame: pl.DataFrame
    target: Target | None
    labels: np.ndarray
    """The target's value or class position. NaN marks an unlabelled row."""
    weights: np.ndarray
    groups: np.ndarray | None
    """The ``group`` column as consecutive codes from 0."""
    times: np.ndarray | None
    """Seconds since 1970, or the values of a numeric time column."""
    gap: float = 0.0
    """The setting ``split.gap``, in the units of ``times``."""
    label_delay: float | None = None
    """The setting ``label_delay``, in the units of ``times``."""
    entities: np.ndarray | None = None
    """The ``id`` column as codes. Only with a time column, since ids cannot repeat otherwise."""
    copies: np.ndarray | None = None
    """Codes that copies of one row share; see ``latentab.data.copies``. None if there are none."""
    zone: str | None = None
    """That of the time column, in whose calendar days are counted."""

    @classmethod
    def of(cls, frame: pl.DataFrame, config: Roles, target: Target | None) -> Self:
        """Read the columns that the config gives a role. This does not look for copies."""
        n = len(frame)
        rows = cls(
            frame,
            target,
            target.encode(frame.get_column(target.column)) if target else np.full(n, np.nan),
            _weights(frame.get_column(config.weight)) if config.weight else np.ones(n),
            _codes(frame.get_column(config.group)) if config.group else None,
            None,
        )
        if not config.time:
            return rows
        times, delay = frame.get_column(config.time), config.label_delay
        return replace(
            rows,
            times=_times(times),
            zone=None if (zone := zone_of(times)) == "UTC" else zone,
            gap=_in_time_units(config.split.gap or 0.0, "split.gap", times),
            label_delay=None if delay is None else _in_time_units(delay, "label_delay", times),
            entities=_codes(frame[config.id]) if config.id and config.id in frame else None,
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def labelled(self) -> np.ndarray:
        """A mask of the rows that have a label and a weight above 0."""
        return ~np.isnan(self.labels) & (self.weights > 0)

    @property
    def fit_labels(self) -> np.ndarray:
        """The labels that models are fitted to, which is after any ``target_transform``."""
        return self.target.transformed(self.labels) if self.target else self.labels

    @cached_property
    def units(self) -> np.ndarray:
        """Consecutive codes from 0, shared by rows that a random split must keep together.

        A unit is a group, a set of copies, or else a single row.
        """
        return linked(len(self), self.groups, self.copies)

    def is_known(self, time: float | np.ndarray, moment: float | np.ndarray) -> np.ndarray:
        """Whether the label of a row at ``time`` may be used to predict a row at ``moment``.

        A label that arrives at exactly that moment may be used, whereas a row that is exactly
        ``split.gap`` older may not. The arguments are broadcast against each other.
        """
        known = np.asarray(self._later(time, self.gap) < moment)
        return known & self.has_arrived(time, moment) if self.label_delay else known

    def has_arrived(self, time: float | np.ndarray, moment: float | np.ndarray) -> np.ndarray:
        # Without this allowance for rounding, 0.1 + 0.2 would arrive after 0.3.
        rounding = 2 * np.spacing(np.abs(time) + (delay := self.label_delay or 0))
        return self._later(time, delay) - moment <= rounding

    def _later(self, time: float | np.ndarray, span: float) -> np.ndarray:
        if not (self.zone and span):
            return np.asarray(time + span)
        return Clock(zone=self.zone).later(np.asarray(time * 1e6), span * 1e6) / 1e6

    def known_at(self, moment: float | np.ndarray) -> np.ndarray:
        """Return ``is_known`` for every row."""
        assert self.times is not None
        return self.is_known(self.times, moment)

    def as_of(self, now: float) -> Self:
        """Return the rows without the labels that ``label_delay`` puts after ``now``."""
        if self.times is None or not self.label_delay:
            return self
        arrived = self.has_arrived(self.times, now)
        return replace(self, labels=np.where(arrived, self.labels, np.nan))

    def where(self, mask: np.ndarray) -> Self:
        """Select rows by a boolean mask or by an array of positions."""
        return replace(
            self,
            frame=self.frame.filter(mask) if mask.dtype == bool else self.frame[mask],
            labels=self.labels[mask],
            weights=self.weights[mask],
            groups=None if self.groups is None else consecutive(self.groups[mask]),
            times=None if self.times is None else self.times[mask],
            entities=None if self.entities is None else self.entities[mask],
            copies=None if self.copies is None else self.copies[mask],
        )


def without_future_labels(
    rows: Rows, config: Roles, warn: Warn, logs_until: Callable[[float, pl.Series], float | None]
) -> tuple[Rows, float | None]:
    """Drop the labels that cannot be known yet, by the calendar or by how far the logs have come.

    Also return the moment that was taken for now. A question's rows have no such labels.
    """
    if config.label or not (config.time and rows.label_delay):
        return rows, None
    times = rows.frame.get_column(config.time)
    today = np.inf if kind_of(times.dtype) == "number" else time.time()
    logged = logs_until(rows.label_delay, times)
    if (now := today if logged is None else min(today, logged)) == np.inf:
        return rows, None
    known = rows.as_of(now)
    if n_early := rows.labelled.sum() - known.labelled.sum():
        cause = (
            "label_delay has not passed" if now == today else "a log ends before label_delay does"
        )
        warn(
            f"{n_early:,} rows have a value in {config.target!r} although {cause} for them. They "
            "are treated as unlabelled."
        )
    return known, now


def consecutive(codes: np.ndarray) -> np.ndarray:
    """Renumber codes as 0, 1, 2, ... in sorted order."""
    return np.unique(codes, return_inverse=True)[1]


def linked(n_rows: int, first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray:
    """Return consecutive codes shared by rows that are connected through either set of codes."""
    if first is None or second is None:
        given = second if first is None else first
        return np.arange(n_rows) if given is None else consecutive(given)
    from scipy.sparse import coo_array, csgraph  # slow to import, and seldom needed

    first, second = consecutive(first), consecutive(second)
    edges = np.ones(n_rows, bool), (first, n_rows + second)
    graph = coo_array(edges, shape=(2 * n_rows, 2 * n_rows))
    return consecutive(csgraph.connected_components(graph, directed=False)[1][first])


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


def _codes(values: pl.Series) -> np.ndarray:
    """Return a code from 0 for each distinct value. Every null gets a code of its own."""
    ranks = normalised(values).rank("dense").fill_null(0).to_numpy().astype(np.int64)
    alone = ranks == 0
    return np.where(alone, ranks.max(initial=0) + np.cumsum(alone), ranks) - 1


def _times(values: pl.Series) -> np.ndarray:
    times = as_clock(values).to_numpy()
    if n_missing := (~np.isfinite(times)).sum():
        raise InputError(f"time column {values.name!r} is missing in {n_missing:,} rows.")
    return times


def _in_time_units(span: float | timedelta, setting: str, times: pl.Series) -> float:
    if span and isinstance(span, timedelta) == (kind_of(times.dtype) == "number"):
        wanted = "a plain number" if isinstance(span, timedelta) else "a duration such as 7d or 12h"
        raise InputError(
            f"time column {times.name!r} has type {times.dtype}, so {setting} must be {wanted}."
        )
    return span_as_number(span)
