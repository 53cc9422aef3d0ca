"""Computing a history step's columns for some rows, from the events of those rows' keys."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from latentab.data.clock import DAY
from latentab.derived.history import windows
from latentab.derived.history.definition import Definition, Feature

_TYPES = {
    **dict.fromkeys(("count", "distinct", "distinct_times", "active_days"), np.int64),
    # Exponentials can differ in their last digits between CPUs, which is no correction.
    **dict.fromkeys(("decayed_mean", "decayed_count"), np.float32),
}
_FEW_EVENTS, _FEW_TEXTS = 100_000, 500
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
    if len(rows) == 1 and (not len(keys := events["key"]) or keys[0] == keys[-1] == rows["key"][0]):
        edges = [pl.Series("start", [0]), pl.Series("stop", [len(keys)])]  # a served model's case
        placed, order = rows.hstack(edges), np.zeros(1, int)
    else:
        placed = located(events, rows.with_row_index("row"))
        order = placed["row"].arg_sort().to_numpy()
    past, made = _Past(definition, events, placed, are_dates), []
    timeless = np.flatnonzero(np.isnan(placed["at"].to_numpy())[order])
    for feature in features:
        if isinstance(found := getattr(past, feature.function)(feature), pl.Series):
            values = (found[order] if len(order) > 1 else found).alias(feature.name)
        else:
            found = found[order].astype(_TYPES.get(feature.function, found.dtype), copy=False)
            values = pl.Series(feature.name, found, nan_to_null=True)
        made.append(values.scatter(timeless, None) if len(timeless) else values)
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
        self._clock, self._known = definition.clock, self._times
        if are_dates:
            self._known = self._clock.day_ends(self._times, definition.numeric_time)
        self._edges: dict[tuple[float, bool], np.ndarray] = {}
        self._present: dict[str, tuple[pl.Series, np.ndarray]] = {}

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
        if len(start) == 1:
            place = int(stop[0]) - feature.n
            return values[place : place + 1] if place >= start[0] else values.clear(1)
        places = np.where(stop - feature.n < start, np.nan, stop - feature.n)
        return values.gather(pl.Series(places, nan_to_null=True).cast(pl.UInt32))

    def last_time(self, feature: Feature) -> pl.Series:
        return self._definition.answers(self._events, *self._range(feature))

    def share(self, feature: Feature) -> np.ndarray:
        values, start, stop = self._values(feature)
        is_few = len(values) <= _FEW_TEXTS  # for which Python is quicker to start than polars
        same = (
            [own == feature.level for own in values.to_list()]
            if is_few
            else values == feature.level
        )
        before = windows.running_count(np.asarray(same, bool))
        return (before[stop] - before[start]) / np.where(stop > start, stop - start, np.nan)

    def distinct(self, feature: Feature) -> np.ndarray:
        values, start, stop = self._values(feature)
        if len(start) == 1:
            return np.array([values[start[0] : stop[0]].n_unique()])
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
        if (back, inclusive) not in self._edges:
            wait = definition.label_delay if inclusive else definition.lag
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
        if (name := str(feature.column)) not in self._present:
            if len(self._times) > _FEW_EVENTS:  # hold one copy of a long column at a time
                self._present.clear()
            values = self._events[self._definition.slot(name)]
            before = np.arange(len(values) + 1)
            if values.has_nulls():
                before = windows.running_count(values.is_not_null().to_numpy())
            self._present[name] = (
                (values.drop_nulls() if values.has_nulls() else values).rechunk(),
                before,
            )
        (values, before), (start, stop) = self._present[name], edges or self._range(feature)
        return values, before[start], before[stop]

    def _numbers(
        self, feature: Feature, edges: Range | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, start, stop = self._values(feature, edges)
        return values.to_numpy(), start, stop

    @cached_property
    def _entity(self) -> np.ndarray:
        if not len(keys := self._events["key"]) or keys[0] == keys[-1]:
            return np.zeros(len(keys), np.uint32)
        return keys.rle_id().to_numpy()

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
