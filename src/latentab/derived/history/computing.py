"""Computing a history step's columns for some rows, from the events of those rows' keys."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from latentab.data.clock import DAY
from latentab.derived.history import windows
from latentab.derived.history.definition import Definition, Feature

_COUNTS = ("count", "distinct", "distinct_times", "active_days")
# Exponentials can differ in their last digits between CPUs, which must not look like a correction.
_ROUNDED = ("decayed_mean", "decayed_count")
Range = tuple[np.ndarray, np.ndarray]


def compute(
    definition: Definition,
    features: Sequence[Feature],
    events: pl.DataFrame,
    rows: pl.DataFrame,
    are_dates: bool = False,
) -> pl.DataFrame:
    """Return the features of ``rows``, which have a ``key`` and a time ``at``, in their order.

    ``events`` is sorted by key and time. A row with no time gets nulls. If the events' times
    ``are_dates``, each counts from the end of its day.
    """
    placed = located(events, rows.with_row_index("row"))
    past, made = _Past(definition, events, placed, are_dates), {}
    order, timeless = placed["row"].arg_sort(), placed["at"].is_null().arg_true()
    for feature in features:
        values = pl.Series(getattr(past, feature.function)(feature), nan_to_null=True)
        if feature.function in _COUNTS + _ROUNDED:
            values = values.cast(pl.Int64 if feature.function in _COUNTS else pl.Float32)
        made[feature.name] = values.scatter(timeless, None).gather(order)
    return pl.DataFrame(made)


def located(events: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Give each row the ``start`` and ``stop`` of its key's events, and sort the rows by those."""
    runs = events["key"].rle().struct.unnest()
    stops = runs["len"].cast(pl.Int64).cum_sum()
    spans = pl.DataFrame({"key": runs["value"], "start": stops - runs["len"], "stop": stops})
    both = rows.join(spans, on="key", how="left")
    return both.with_columns(pl.col("start", "stop").fill_null(0)).sort("start", "stop", "at")


class _Past:
    """What each row may know. Every public method computes one ``Feature.function``."""

    def __init__(
        self, definition: Definition, events: pl.DataFrame, rows: pl.DataFrame, are_dates: bool
    ) -> None:
        self._definition, self._events = definition, events
        self._times, self._now = events["at"].to_numpy(), rows["at"].to_numpy()
        self._start, self._stop = rows["start"].to_numpy(), rows["stop"].to_numpy()
        self._entity = events["key"].rle_id().to_numpy()
        self._clock, self._known = definition.clock, self._times
        if are_dates:
            self._known = self._clock.day_ends(self._times, definition.numeric_time)
        self._edges: dict[tuple[float, bool], np.ndarray] = {}
        self._present: tuple[str, pl.Series, np.ndarray] | None = None

    def count(self, feature: Feature) -> np.ndarray:
        return self._size(self._range(feature))

    def count_trend(self, feature: Feature) -> np.ndarray:
        return self._trend(feature, self._size).astype(float)

    def decayed_count(self, feature: Feature) -> np.ndarray:
        assert feature.window is not None
        stop = self._edge(feature, 0)
        return windows.decayed_count(self._times, self._start, stop, self._now, feature.window)

    def distinct_times(self, feature: Feature) -> np.ndarray:
        return self._n_periods(self._moments[1], feature)

    def active_days(self, feature: Feature) -> np.ndarray:
        days = self._clock.wall(self._times) // DAY
        return self._n_periods(windows.running_count(self._is_new(days)), feature)

    def since_last(self, feature: Feature) -> np.ndarray:
        times, before = self._moments
        start, stop = (before[edge] for edge in self._range(feature))
        return self._age(windows.pick(times, stop - feature.n, stop - feature.n >= start))

    def since_first(self, feature: Feature) -> np.ndarray:
        start, stop = self._range(feature)
        return self._age(windows.pick(self._times, start, stop > start))

    def gap_mean(self, feature: Feature) -> np.ndarray:
        return self._mean(*self._gaps(feature))

    def gap_max(self, feature: Feature) -> np.ndarray:
        return windows.reduce(np.maximum, *self._gaps(feature))

    def gap_std(self, feature: Feature) -> np.ndarray:
        return windows.standard_deviation(*self._gaps(feature))

    def sum(self, feature: Feature) -> np.ndarray:
        values, start, stop = self._numbers(feature)
        return np.where(stop > start, windows.reduce(np.add, values, start, stop), 0)

    def mean(self, feature: Feature) -> np.ndarray:
        return self._mean(*self._numbers(feature))

    def min(self, feature: Feature) -> np.ndarray:
        return windows.reduce(np.minimum, *self._numbers(feature))

    def max(self, feature: Feature) -> np.ndarray:
        return windows.reduce(np.maximum, *self._numbers(feature))

    def std(self, feature: Feature) -> np.ndarray:
        return windows.standard_deviation(*self._numbers(feature))

    def decayed_mean(self, feature: Feature) -> np.ndarray:
        return windows.decayed_mean(*self._numbers(feature), feature.n)

    def trend(self, feature: Feature) -> np.ndarray:
        return self._trend(feature, lambda edges: self._mean(*self._numbers(feature, edges)))

    def last(self, feature: Feature) -> pl.Series:
        values, start, stop = self._values(feature)
        return values.gather(
            pl.Series(stop - feature.n).set(pl.Series(stop - feature.n < start), None)
        )

    def last_time(self, feature: Feature) -> pl.Series:
        return self._definition.answers(self._events, *self._range(feature))

    def share(self, feature: Feature) -> np.ndarray:
        values, start, stop = self._values(feature)
        before = windows.running_count((values == feature.level).to_numpy())
        return (before[stop] - before[start]) / np.where(stop > start, stop - start, np.nan)

    def distinct(self, feature: Feature) -> np.ndarray:
        values, start, stop = self._values(feature)
        numbered = pl.DataFrame({"value": values, "place": np.arange(len(values))})
        previous = numbered.select(pl.col("place").shift(fill_value=-1).over("value"))
        return windows.distinct(previous.to_series().to_numpy(), start, stop)

    def _edge(self, feature: Feature, back: float) -> np.ndarray:
        """Return the position that lies ``back`` ticks before the end of each row's past.

        An event must be strictly earlier than the row, less the lag. A label may arrive exactly at
        the row's time, as everywhere that ``label_delay`` applies.
        """
        definition = self._definition
        is_label = definition.target is not None and feature.column == definition.target
        inclusive = is_label and definition.label_delay > definition.lag
        wait = definition.label_delay if inclusive else definition.lag
        if (back, inclusive) not in self._edges:
            edge = self._clock.later(self._clock.later(self._now, -wait), -back)
            self._edges[back, inclusive] = windows.search(
                self._known, self._start, self._stop, edge, inclusive
            )
        return self._edges[back, inclusive]

    def _range(self, feature: Feature) -> Range:
        start = self._start if feature.window is None else self._edge(feature, feature.window)
        return start, self._edge(feature, 0)

    def _trend(self, feature: Feature, measure: Callable[[Range], np.ndarray]) -> np.ndarray:
        """Return the measure of the window, less that of the window before it."""
        assert feature.window is not None
        start, stop = self._range(feature)
        return measure((start, stop)) - measure((self._edge(feature, 2 * feature.window), start))

    def _values(
        self, feature: Feature, edges: Range | None = None
    ) -> tuple[pl.Series, np.ndarray, np.ndarray]:
        """Return the column without its nulls, and each row's range within that."""
        if self._present is None or self._present[0] != feature.column:
            values = self._events[self._definition.slot(name := str(feature.column))]
            before = windows.running_count(values.is_not_null().to_numpy())
            self._present = name, values.drop_nulls().rechunk(), before
        (_, values, before), (start, stop) = self._present, edges or self._range(feature)
        return values, before[start], before[stop]

    def _numbers(
        self, feature: Feature, edges: Range | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, start, stop = self._values(feature, edges)
        return values.to_numpy(), start, stop

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each entity's distinct times, and how many of those come before each event."""
        is_new = self._is_new(self._times)
        return self._times[is_new], windows.running_count(is_new)

    def _gaps(self, feature: Feature) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the gaps between distinct times, and the range of those inside each window."""
        times, before = self._moments
        start, stop = (before[edge] for edge in self._range(feature))
        return np.diff(times) / self._definition.day, start, np.maximum(stop - 1, start)

    def _is_new(self, periods: np.ndarray) -> np.ndarray:
        """Return a mask of the events that are their entity's first in their period."""
        is_new = np.ones(len(periods), bool)
        is_new[1:] = (periods[1:] != periods[:-1]) | (self._entity[1:] != self._entity[:-1])
        return is_new

    def _n_periods(self, before: np.ndarray, feature: Feature) -> np.ndarray:
        """Count the period of the window's first event, and each one that begins after it."""
        start, stop = self._range(feature)
        return before[stop] - before[np.minimum(start + 1, stop)] + (stop > start)

    def _age(self, times: np.ndarray) -> np.ndarray:
        return (self._now - times) / self._definition.day

    @staticmethod
    def _size(edges: Range) -> np.ndarray:
        return edges[1] - edges[0]

    @staticmethod
    def _mean(values: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return windows.reduce(np.add, values, start, stop) / np.maximum(stop - start, 1)
