"""Making a question's rows from its log: the dates, who is asked about on each, and the answers."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np
import polars as pl

from latentab.base.errors import InputError
from latentab.config.durations import span_in_words
from latentab.config.question import LABEL, Question
from latentab.data.clock import DAY
from latentab.data.zones import in_zone
from latentab.derived.history import windows
from latentab.derived.history.computing import located
from latentab.derived.history.fitted import History
from latentab.inputs.description import folded_key, in_ticks, joined_key
from latentab.inputs.segments import AT

MAX_DATES, MAX_ROWS = 100_000, 50_000_000
# Dates are counted from a Monday, so they depend on nothing in the log.
_FIRST_MONDAY = 4 * DAY


@dataclass(frozen=True)
class Asking:
    history: History
    known: pl.DataFrame
    """Ids and times in the types that the rows are to have. An id keeps this spelling."""

    @property
    def question(self) -> Question:
        assert self.history.definition.question is not None
        return self.history.definition.question

    def rows(self, since: float = -np.inf) -> pl.DataFrame:
        """Return the id, date and label of each row whose window ends at ``since`` or later."""
        own, last = self.history.definition, self.history.log.extent.last
        dates = self._dates()
        dates = dates.with_columns(end=self._later(dates["at"].to_numpy(), self.question.horizon))
        dates = dates.filter(pl.col("end") >= since)
        starts, stops = self._active_between(dates["at"].to_numpy())
        found, n_rows = [], 0
        for events in self.history.parts(where=AT.ge(starts.min(initial=np.inf) - DAY)):
            events = events.select("key", "at", "^asked_.*$").sort(pl.all())
            spans = self._spans(events, starts, stops)
            if (n_rows := n_rows + int((spans["stop"] - spans["start"]).sum())) > MAX_ROWS:
                raise InputError(self._too_many(f"{MAX_ROWS:,} rows"))
            pairs = spans.select("key", date=pl.int_ranges("start", "stop")).explode("date")
            rows = located(events, pairs.hstack(dates[pairs["date"]]))
            start, stop = _windows(events, rows)
            is_due = rows["end"] <= (last or 0)
            answers = own.answers(events, start, np.where(is_due.to_numpy(), stop, start))
            found.append(rows.select("key", "time", answer=pl.when(is_due).then(answers)))
        rows = pl.concat(found, how="vertical_relaxed")
        rows = rows.select(id=self._ids(rows["key"]), time="time", answer="answer").sort(
            "time", "id"
        )
        rows.columns = [*self.known.columns, LABEL]
        return rows

    def horizons_since(self, time: pl.Series) -> int:
        """Return how many whole horizons the log has come since one time, up to 2."""
        own, last = self.history.definition, self.history.log.extent.last
        end = self._later(own.clock.ticks(time, own.numeric_time).to_numpy(), self.question.horizon)
        ends = (end[0], self._later(end, self.question.horizon)[0])
        return sum(last is not None and bool(each <= last) for each in ends)

    def is_answered(self, time: pl.Series, learned: pl.Series | None) -> bool:
        """Whether the window of ``time`` has closed, or overlaps that of a ``learned`` row."""
        own = self.history.definition
        if learned is not None:
            ours, theirs = (
                own.clock.ticks(t, own.numeric_time).to_numpy() for t in (time, learned)
            )
            if ours[0] < self._later(theirs, self.question.horizon)[0]:
                return True
        return self.horizons_since(time) > 0

    def answers(self, rows: pl.DataFrame) -> pl.Series:
        """Return the labels of rows at any times, whose windows must have closed."""
        own = self.history.definition
        placed = own.placed(rows).with_row_index("row")
        placed = placed.with_columns(
            end=self._later(placed["at"].to_numpy(), self.question.horizon)
        )
        first, last = (
            placed["at"].to_numpy().min(initial=np.inf),
            placed["end"].to_numpy().max(initial=0),
        )
        parts = self.history.parts(placed["key"], AT.is_between(first - DAY, last))
        events = pl.concat(each.select("key", "at", "^asked_.*$") for each in parts).sort(pl.all())
        placed = located(events, placed)
        return own.answers(events, *_windows(events, placed)).gather(placed["row"].arg_sort())

    def entities(self, time: pl.Series) -> pl.DataFrame:
        """Return a row for each entity that is active at one time, which need not be a date."""
        own = self.history.definition
        placed = own.clock.ticks(time, own.numeric_time).to_frame()
        self.history.check_running(placed)
        starts, stops = self._active_between(self.history.held_at_end(placed)["at"].to_numpy())
        parts = self.history.parts(where=AT.is_between(starts[0] - DAY, stops[0]))
        keys = pl.concat(self._spans(e.sort("key", "at"), starts, stops)["key"] for e in parts)
        return self._ids(keys).sort().alias(self.known.columns[0]).to_frame()

    def _dates(self) -> pl.DataFrame:
        """Return each date's ``time`` and ticks ``at``, up to the last that the log has come to."""
        own, extent = self.history.definition, self.history.log.extent
        every, day = in_ticks(self.question.every), own.clock.day(own.numeric_time)
        if extent.first is None or extent.last is None:
            raise InputError("it has no events.")
        if day and extent.dates == "all" and (every % day or in_ticks(self.question.horizon) % day):
            raise InputError("its events have only dates, so horizon and every must be whole days.")
        # A log is seldom busy all the time, so it has come a little past its last event.
        end = extent.last + own.lag + min(2 * extent.pause, day or every / 10, every)
        origin = 0 if own.numeric_time else _FIRST_MONDAY
        margin = 1 if own.numeric_time else 1 + DAY // every  # for the zone's offset
        first, last = ((tick - origin) // every for tick in (extent.first, end))
        if last - first > MAX_DATES:
            raise InputError(self._too_many(f"{MAX_DATES:,} dates"))
        times = pl.Series(origin + np.arange(first - margin, last + margin + 1) * every)
        dtype = self.known.dtypes[1]
        if not own.numeric_time:
            times = times.cast(pl.Int64).cast(pl.Datetime("us"))
            if zone := getattr(dtype, "time_zone", None):
                is_local = pl.repeat(not every % DAY, len(times), eager=True)
                times = in_zone(times, zone, is_local)
        dates = pl.DataFrame({"time": times.cast(dtype)})
        dates = dates.with_columns(own.clock.ticks(dates["time"], own.numeric_time))
        return dates.filter(extent.first < AT, end >= AT)

    def _later(self, ticks: np.ndarray, span: float | timedelta, sign: int = 1) -> np.ndarray:
        return self.history.definition.clock.later(ticks, sign * in_ticks(span))

    def _active_between(self, dates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stops = self._later(dates, self.history.definition.settings.lag, -1)
        return self._later(stops, self.question.active, -1), stops

    def _spans(self, events: pl.DataFrame, starts: np.ndarray, stops: np.ndarray) -> pl.DataFrame:
        """Return ranges of the dates on which each key is active. They do not overlap."""
        own, times = self.history.definition, events["at"].to_numpy()
        if self.history.log.extent.dates == "all":
            times = own.clock.day_ends(times, own.numeric_time)
        spans = events.select(
            "key",
            start=stops.searchsorted(times, "right"),
            stop=starts.searchsorted(times, "right"),
        )
        covered = pl.when(pl.col("key") == pl.col("key").shift()).then(pl.col("stop").shift())
        spans = spans.with_columns(start=pl.max_horizontal("start", covered))
        return spans.filter(pl.col("start") < pl.col("stop"))

    def _ids(self, keys: pl.Series) -> pl.Series:
        """Turn folded keys into ids."""
        if (dtype := self.known.dtypes[0]).is_integer():
            if not (numbers := keys.cast(dtype, strict=False)).has_nulls():
                return numbers
            if not (numbers := keys.cast(pl.Int64, strict=False)).has_nulls():
                return numbers
        return keys.replace(*self._spellings)

    @cached_property
    def _spellings(self) -> tuple[pl.Series, pl.Series]:
        """Return folded keys, and for each the spelling that is known or else the shortest."""
        known, folds = self.known.to_series().unique(), self.history.definition.key_folds
        found = []
        for ids in (joined_key([known]), self.history.log.known_keys):
            both = pl.DataFrame({"meaning": folded_key(ids, folds), "id": ids})
            found.append(both.sort(pl.col("id").str.len_chars(), "id"))
        first = pl.concat(found).drop_nulls().unique("meaning", keep="first")
        return first["meaning"], first["id"]

    def _too_many(self, limit: str) -> str:
        return (
            f"with a date every {span_in_words(self.question.every)}, the question has more than "
            f"{limit}. Set a longer every, or a shorter active."
        )


def _windows(events: pl.DataFrame, rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the range of the events that lies between each located row's ``at`` and ``end``."""
    times, start, stop = (v.to_numpy() for v in (events["at"], rows["start"], rows["stop"]))
    start = windows.search(times, start, stop, rows["at"].to_numpy(), False)
    return start, windows.search(times, start, stop, rows["end"].to_numpy(), False)
