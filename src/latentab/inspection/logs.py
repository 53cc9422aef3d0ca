"""Recognising an event log, and suggesting a first question to ask of it."""

from datetime import timedelta
from typing import Any

import polars as pl

from latentab.config import Roles
from latentab.config.durations import span_in_words
from latentab.data.kinds import as_datetime, kind_of
from latentab.inspection.entities import is_named_like_an_entity, is_named_like_an_id, may_be_time
from latentab.readers.source import Source, blaming

CHURN = "count(*) = 0"
_HORIZONS = [timedelta(hours=1), *(timedelta(days) for days in (1, 7, 14, 28, 91, 364))]
_MIN_ENTITIES, _MIN_TIMES, _MIN_TIMES_EACH, _MIN_DATES = 20, 30, 2, 8
_MAX_CANDIDATES, _MAX_EVENTS = 5, 2_000_000
# In a table of snapshots, most of an entity's rows are this evenly spaced.
_REGULAR_SHARE = 0.8


def suggested_question(source: Source, config: Roles) -> dict[str, Any] | None:
    """Return settings that ask who will have no event, if entities recur at irregular times."""
    head = next(source.batches(size=1000))
    dated = [v.name for v in head if kind_of(v.dtype) != "number" and may_be_time(v.drop_nulls())]
    times = [name for name in dated if head[name].count() and config.time in (None, name)]
    codes = [name for name, dtype in source.schema.items() if kind_of(dtype) in ("number", "text")]
    named = sorted(filter(is_named_like_an_id, codes), key=lambda n: not is_named_like_an_entity(n))
    for time in times[:1]:
        for name in [config.id] if config.id else named[:_MAX_CANDIDATES]:
            if name != time and (horizon := _horizon(source, name, time)):
                return {"id": name, "time": time, "label": CHURN, "horizon": span_in_words(horizon)}
    return None


def _horizon(source: Source, name: str, time: str) -> timedelta | None:
    """Return a round length within which most entities come back, or None if it is no log."""
    one_in = -(-source.n_rows // _MAX_EVENTS)
    with blaming(source.label):
        some = source.only([name, time]).rows.filter(pl.first().hash(0) % one_in == 0)
        ids, times = some.collect(engine="streaming")
        events = pl.DataFrame({"id": ids, "at": as_datetime(times)}).drop_nulls().unique()
    n_entities, n_times = events["id"].n_unique(), events["at"].n_unique()
    if (
        n_entities < _MIN_ENTITIES
        or n_times < _MIN_TIMES
        or len(events) < _MIN_TIMES_EACH * n_entities
    ):
        return None
    gaps = events.sort("id", "at").select("id", gap=pl.col("at").diff().over("id")).drop_nulls()
    gap = pl.col("gap")
    if (
        gaps.select(((gap - gap.median()).abs() <= gap.median() / 8).mean()).item()
        >= _REGULAR_SHARE
    ):
        return None
    usual = gaps.group_by("id").agg(gap.mean()).select(gap.median()).item()
    length = events.select(pl.col("at").max() - pl.col("at").min()).item()
    possible = [each for each in _HORIZONS if _MIN_DATES * each <= length]
    return (
        next((each for each in possible if each >= 2 * usual), possible[-1]) if possible else None
    )
