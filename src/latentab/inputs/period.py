"""Judging which period a delivery covers, from the pinned events that it repeats.

Its first and last times do not say: one late event can be months older than the rest. A stretch of
time is covered if the delivery has a good share of the pinned events from then.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from latentab.base.errors import InputError
from latentab.inputs import segments
from latentab.inputs.delivery import Delivery
from latentab.inputs.description import Input, shown
from latentab.inputs.pinned import ALWAYS, PinnedInput
from latentab.inputs.segments import AT
from latentab.places.database import is_database

# An event that is repeated outweighs this many that are lacking.
_WEIGHT = 4
# Fewer events than this can be strays, and tell nothing of what a source is.
_FEW = 10
# So many of the repeated times at each end are possible ends of the period, and as many between.
_GRID = 100_000


class UnclearError(InputError):
    """A delivery may add to the pinned events, or take their place."""

    def __init__(self, wanted: Input, finding: str) -> None:
        covers = wanted.setting("covers")
        by_id = f", or name the column that identifies an event in {wanted.setting('event_id')}"
        super().__init__(
            f"{wanted.table} {finding}, so it is not clear what it replaces. Set {covers} to 'new' "
            "if it only adds events, to 'period' if it has every event from its first to its last, "
            f"or to 'all' if it has the whole history{by_id * (wanted.role == 'log')}."
        )

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return InputError, self.args


@dataclass(frozen=True)
class Period:
    start: float
    end: float
    closed: tuple[bool, bool] = (True, True)
    """Whether each end is covered whole. A source can be cut off among the events of one time."""

    def holds(self) -> pl.Expr:
        after = AT.ge(self.start) if self.closed[0] else AT.gt(self.start)
        return after & (AT.le(self.end) if self.closed[1] else AT.lt(self.end))


class _Counts(NamedTuple):
    """How many events are earlier than each of some times, and how many are not later."""

    before: np.ndarray
    upto: np.ndarray

    @classmethod
    def of(cls, pinned: PinnedInput, where: pl.Expr, grid: np.ndarray) -> "_Counts":
        found, between = np.zeros((2, len(grid)), np.int64), (grid[0], grid[-1])
        for sign, own in ((1, pinned.segments), (-1, pinned.removed)):
            for segment in own:
                alone = pinned.but(segments=[segment], removed=[])
                found += sign * np.array(
                    cls.among(alone.read(["at"], where, between)["at"].sort(), grid)
                )
        return cls(*found)

    @classmethod
    def among(cls, times: np.ndarray | pl.Series, grid: np.ndarray) -> "_Counts":
        return cls(np.searchsorted(times, grid), np.searchsorted(times, grid, "right"))

    def within(self, first: int, last: int) -> int:
        return int(self.upto[last] - self.before[first])


def repeated_times(pinned: PinnedInput, given: PinnedInput, where: pl.Expr) -> np.ndarray:
    """Return the sorted times of the pinned events that ``given`` has too, by key and time."""
    span = _overlap(pinned, given)
    if sum(each.n_rows for each in given.segments if each.overlaps(*span)) <= 5 * _GRID:
        if (times := given.read(["at"], between=span)["at"].unique()).is_empty():
            return np.zeros(0)
        where &= AT.is_in(times.implode())
    found = []
    for keys in segments.key_ranges(pinned.wanted(where, span), given.wanted(between=span)):
        old, new = (
            pinned.read(["key", "at"], keys & where, span),
            given.read(["key", "at"], keys, span),
        )
        found.append(old["at"].to_numpy()[~segments.unmatched(old, new)])
    (joined := np.concatenate(found)).sort()
    return joined


def covered(
    pinned: PinnedInput, delivery: Delivery, where: pl.Expr, repeated: np.ndarray
) -> Period | None:
    """Return the period in which ``delivery`` is the authority for the pinned events ``where``."""
    given, wanted = delivery.rows, delivery.rows.input
    period = _confirmed(pinned, delivery, where, repeated) if len(repeated) else None
    if wanted.role == "log":
        _check_strays(pinned, given, where, period, repeated)
    return period


def _confirmed(
    pinned: PinnedInput, delivery: Delivery, where: pl.Expr, repeated: np.ndarray
) -> Period | None:
    wanted = delivery.rows.input
    sample = repeated[:_GRID], repeated[:: max(len(repeated) // _GRID, 1)], repeated[-_GRID:]
    grid = np.unique(np.concatenate(sample))
    theirs, ours = _Counts.among(repeated, grid), _Counts.of(pinned, where, grid)
    scores = _Counts(*((_WEIGHT + 1) * np.array(theirs) - np.array(ours)))
    first, last = _best(scores, 0, len(grid))
    n_repeated, oldest = theirs.within(first, last), pinned.extent.first
    is_whole = grid[0] == oldest and 2 * n_repeated >= pinned.n_rows
    for others in ((0, first * (not is_whole)), (last + 1, len(grid))):
        if others[0] < others[1] and theirs.within(*_best(scores, *others)) >= _FEW:
            raise UnclearError(
                wanted, "has the stored events of some periods, but not those between"
            )
    if 2 * n_repeated < len(repeated) or (first == last and n_repeated < _FEW):
        return None
    if (n_lacking := ours.within(first, last) - n_repeated) > max(n_repeated, _FEW):
        ends = " to ".join(shown(grid[end], wanted.numeric_time) for end in (first, last))
        raise UnclearError(
            wanted,
            f"lacks {n_lacking:,} of the {n_lacking + n_repeated:,} stored events from {ends}",
        )
    # A source that keeps only recent events often has a few older ones, which arrived late.
    leads = (2 * theirs.before - ours.before)[first : last + 1]
    start = grid[0 if is_whole else last - int(leads[::-1].argmin())]
    end = _extended(pinned, delivery, where, grid[last], n_repeated)
    is_last = end >= (pinned.extent.last or end) or end > grid[last]
    return Period(start, end, (start == oldest, bool(is_last)))


def _best(scores: _Counts, start: int, stop: int) -> tuple[int, int]:
    """Return the ends of the stretch of the grid that has the highest score."""
    lows = np.minimum.accumulate(before := scores.before[start:stop])
    last = stop - start - 1 - int((scores.upto[start:stop] - lows)[::-1].argmax())
    return start + int(before[: last + 1].argmin()), start + last


def _extended(
    pinned: PinnedInput, delivery: Delivery, where: pl.Expr, end: float, n_repeated: int
) -> float:
    """A few later events are removed too if new ones follow them, or if this very file had them."""
    given, after = delivery.rows, np.nextafter(end, np.inf)
    files = {file.name: file for file in given.files}
    had = [
        old.last
        for old in delivery.earlier
        if old.name in files and old.first <= files[old.name].first
    ]
    if is_database(table := given.input.table) and table == pinned.input.table:
        had.append(pinned.extent.last or end)  # a snapshot is never cut off
    for last in sorted({*had, max(file.last for file in given.files)}, reverse=True):
        n_lacking = _count(pinned, where, after, last)
        is_replaced = last in had or n_lacking <= _WEIGHT * _count(
            given, segments.EVERY, after, last
        )
        if last > end and is_replaced and 2 * n_lacking <= n_repeated:
            return last
    return end


def _check_strays(
    pinned: PinnedInput,
    given: PinnedInput,
    where: pl.Expr,
    period: Period | None,
    repeated: np.ndarray,
) -> None:
    """Refuse a log that comes again with other times or keys, which would count twice."""
    first, last = _overlap(pinned, given)
    spans = [(first, last)]
    if period:
        spans = [
            (first, np.nextafter(period.start, -np.inf)),
            (np.nextafter(period.end, np.inf), last),
        ]
    for span in spans:
        n_new = _count(given, segments.EVERY, *span) - _Counts.among(
            repeated, np.array(span)
        ).within(0, 1)
        if n_new > _FEW and 2 * n_new > min(given.n_rows, pinned.n_rows):
            n_stored = _count(pinned, where, *span)
            if (
                n_stored > _FEW
                and n_new / 4 < n_stored < 2 * n_new
                and not _shares_ids(pinned, given)
            ):
                ends = " to ".join(shown(end, given.input.numeric_time) for end in span)
                raise UnclearError(
                    given.input,
                    f"has {n_new:,} new events from {ends}, and hardly any of the {n_stored:,} "
                    "that are stored for that time",
                )


def _shares_ids(pinned: PinnedInput, given: PinnedInput) -> bool:
    """Whether most of a sample of the delivered events have ids that are pinned already."""
    ids = segments.scans(given.segments)[0].select("id").head(1000).collect()["id"]
    return 2 * len(pinned.read(["id"], pl.col("id").is_in(ids.implode()))) >= len(ids)


def _count(pinned: PinnedInput, where: pl.Expr, first: float, last: float) -> int:
    return _Counts.of(pinned, where, np.array([first, last])).within(0, 1) if first <= last else 0


def _overlap(pinned: PinnedInput, given: PinnedInput) -> tuple[float, float]:
    if pinned.extent.first is None or pinned.extent.last is None or not given.n_rows:
        return ALWAYS[::-1]
    first, last = min(f.first for f in given.files), max(f.last for f in given.files)
    return max(first, pinned.extent.first), min(last, pinned.extent.last)
