"""Measuring when a log's events happened: its end, its pauses and its precision."""

import time
from typing import Literal

import numpy as np
import polars as pl

from latentab.config.sections import USUAL_SILENCE
from latentab.data.clock import DAY, Clock
from latentab.inputs.description import Input
from latentab.inputs.pinned import ALWAYS, Extent, PinnedInput
from latentab.inputs.segments import AT, KEY, scans

_FEW = 10
_N = pl.col("n")


def extent_of(after: PinnedInput, before: PinnedInput, wanted: Input) -> Extent:
    """Only the newest events are looked at, until the log has grown by a tenth or lost an end."""
    old, since = before.extent, ALWAYS[0]
    if after is before and old.first is not None:
        return old
    added, removed = after.segments[len(before.segments) :], after.removed[len(before.removed) :]
    if old.first is not None and old.last is not None and old.measured is not None:
        limit = old.measured + (old.measured - old.first) / 10
        has_lost = any(s.overlaps(end, end) for s in removed for end in (old.first, old.last))
        since = since if has_lost or any((s.last or 0) > limit for s in added) else old.last
    day = wanted.clock.day(wanted.numeric_time)
    moments, is_whole = _moments(after, since, day), since == ALWAYS[0]
    if moments.is_empty():
        return Extent() if is_whole else old
    is_log = wanted.role == "log"  # a side table may well change only now and then
    if day and is_log:
        moments = _without_future(moments, (time.time() * 1e6 / DAY + 1) * day)
    usual = _usual(moments, day) if is_whole else old
    moments = _without_strays(moments, usual) if is_log else moments
    pauses = moments["moment"].diff().drop_nulls().to_numpy()
    pauses = pauses[-max(len(pauses) // 2, 1) :] if is_whole else pauses
    firsts = (moments["first"][0], *([] if is_whole else [old.first, *(s.first for s in added)]))
    dates, last = _dates(wanted.clock, moments, day), moments["last"][-1]
    if not is_whole and dates != old.dates:
        dates = "some" if old.dates != "none" or moments["n"].sum() > _FEW else "none"
    is_plain = KEY.cast(pl.UInt64, strict=False).cast(pl.String).eq_missing(KEY).all()
    unseen = scans(added if old.plain_keys or not is_whole else after.segments)
    return Extent(
        first=min(each for each in firsts if each is not None),
        last=last,
        pause=float(pauses.max(initial=usual.pause)),
        measured=last if is_whole else old.measured,
        usual_pause=usual.usual_pause,
        n_to_resume=usual.n_to_resume,
        dates=dates,
        plain_keys=(old.plain_keys or is_whole)
        and all(rows.select("key").unique().select(is_plain).collect().item() for rows in unseen),
    )


def _moments(pinned: PinnedInput, since: float, day: float | None) -> pl.DataFrame:
    """Count the events of each minute, or of each time if they are numbers of no known unit."""
    moment = AT // (day / 1440) * (day / 1440) if day else AT
    ends = {"first": pl.min("first"), "last": pl.max("last"), "n_sharp": pl.sum("n_sharp")}
    found = pl.DataFrame()
    for times in pinned.parts(["at"], between=(since, ALWAYS[1])):
        own = times.group_by(moment=moment).agg(
            n=pl.len(), first=AT.min(), last=AT.max(), n_sharp=AT.eq(moment).sum()
        )
        found = pl.concat([found, own]).group_by("moment").agg(_N.sum(), **ends)
    return found.sort("moment")


def _without_future(moments: pl.DataFrame, tomorrow: float) -> pl.DataFrame:
    """A placeholder such as 2099-12-31 may be on many events, but nothing leads up to it."""
    pauses = pl.col("moment").diff()
    jumps = (pl.col("moment") > tomorrow) & (pauses > USUAL_SILENCE * pauses.cum_max().shift())
    cut = moments.select(jumps.arg_true()).to_series()
    is_most = moments["n"].cum_sum() >= moments["n"].sum() / 2
    return moments[: next((place for place in cut if is_most[place - 1]), None)]


def _usual(moments: pl.DataFrame, day: float | None) -> Extent:
    """Describe the later half of the log, short of the last events, which may be strays."""
    n_events = int(moments["n"].sum())
    n_doubtful = max(n_events // 100, min(_FEW, n_events // 10))
    body = moments.filter(_N.cum_sum() - _N < n_events - n_doubtful)
    body = body.tail(len(body) // 2 + 2)
    if not len(pauses := body["moment"].diff().drop_nulls().to_numpy()):
        return Extent(pause=day / 1440 if day else 1)
    n_in_a_pause = int(body["n"].sum()) * pauses.max() / pauses.sum()
    return Extent(
        pause=pauses.max(),
        usual_pause=np.quantile(pauses, 0.9, method="lower"),
        n_to_resume=int(max(min(max(n_in_a_pause / 4, _FEW), n_doubtful), 2)),
    )


def _without_strays(moments: pl.DataFrame, usual: Extent) -> pl.DataFrame:
    """Cut off the last bursts of events that are too small to show that the log goes on."""
    starts = (pl.col("moment").diff() > USUAL_SILENCE * usual.pause).fill_null(False)
    burst = starts.cum_sum()
    counts = (_N.sum().over(burst) >= usual.n_to_resume) | (burst == 0)
    return moments.filter(counts.reverse().cum_max().reverse())


def _dates(
    clock: Clock, moments: pl.DataFrame, day: float | None
) -> Literal["all", "some", "none"]:
    """Midnight stands for a date if it is far more common than any other full hour."""
    if not day:
        return "none"
    places, counts = clock.wall(moments["moment"].to_numpy()) % day, moments["n_sharp"].to_numpy()
    is_hour = places % (day / 24) == 0
    hours = np.bincount((places[is_hour] // (day / 24)).astype(int), counts[is_hour], 24)
    if hours[0] == moments["n"].sum():
        return "all"
    return "some" if hours[0] >= max(_FEW, 5 * hours[1:].max()) else "none"
