"""Where a question's rows come from in a run, an update and a prediction."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from latentab.base.errors import InputError
from latentab.config import Roles, RunConfig
from latentab.config.durations import span_in_words
from latentab.config.question import LABEL
from latentab.data.clock import are_times, as_times
from latentab.data.kinds import as_datetime, as_number, kind_of
from latentab.data.spelling import normalised
from latentab.data.zones import check_zone, read_in, zone_of
from latentab.derived.derivation import Derivation
from latentab.derived.history.asking import Asking
from latentab.derived.history.fitted import History
from latentab.derived.history.resolving import open_log
from latentab.derived.reach import correcting
from latentab.feature_store.layout import FeatureSet, Version
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.description import in_ticks, shown
from latentab.places.paths import table_name
from latentab.readers.source import Source, blaming, open_source

log = logging.getLogger("latentab")

_SAMPLE_ROWS = 200_000
# One each for training, validation and testing.
_LEAST_DATES = 3


def stand_in_rows(config: Roles, base: Version | None = None) -> Source:
    """Return rows with the ids and types that the question's will have, to plan its steps on.

    In a retrain they are those of the ``base`` version, so that its rows keep their keys.
    """
    events, key = open_log(config.asked_step, config), config.key_columns
    for setting, name in zip(("id", "time"), key, strict=True):
        events.require(name, f"given as {setting}")
    if not events.n_rows:
        raise InputError(f"{events.label} has no events.")
    with blaming(events.label):
        times = _as_dates(next(events.batches(key[1:], _SAMPLE_ROWS)).to_series(), config)
        theirs = base.manifest.settings if base else None
        if base and theirs and theirs.key_columns == key and _every(theirs) == _every(config):
            rows = open_source(base.data).read(key)
        else:
            ids = _as_ids(
                events.only(key[:1]).rows.unique().collect(engine="streaming").to_series()
            )
            if not times.count():
                raise InputError(f"time column {key[1]!r} is missing in all of its first rows.")
            times = times.drop_nulls()
            rows = pl.DataFrame([ids, times.gather(np.arange(len(ids)) % len(times))])
    found = Source.of(rows.with_columns(pl.lit(None).alias(LABEL)), events.label)
    return replace(found, files=events.files)


def with_stored_step_name(config: RunConfig, feature_set: FeatureSet) -> RunConfig:
    """In a retrain, the columns keep their names, whatever the newest delivery's file is called."""
    if not config.label or (own := config.asked_step).name != table_name(config.data):
        return config
    if not feature_set.current() or not (stored := feature_set.find(None).manifest.settings).label:
        return config
    renamed = own.model_copy(update={"name": stored.asked_step.name})
    return config.model_copy(update={"derive": [renamed if s is own else s for s in config.derive]})


def asked_rows(config: Roles, plan: Derivation, inputs: PinnedInputs, like: Source) -> Source:
    """Return all of the question's rows, for a run. ``like`` are its stand-in rows."""
    asking = _asking(plan, inputs, like, config)
    with blaming(like.label):
        rows, question, extent = asking.rows(), asking.question, asking.history.log.extent
        dates = rows.drop_nulls(LABEL)[str(config.time)].unique()
        if len(dates) < _LEAST_DATES:
            first, last = (shown(t or 0, question.is_numeric) for t in (extent.first, extent.last))
            raise InputError(
                f"its events are from {first} to {last}, so only {len(dates)} dates have answers "
                f"for a horizon of {span_in_words(question.horizon)}. At least {_LEAST_DATES} are "
                "needed, a horizon apart. Give a longer log, or a shorter horizon."
            )
    log.info(
        "Asking every %s about each %s with an event in the last %s: %s rows on %s dates, of which "
        "%s have answers",
        span_in_words(question.every),
        config.id,
        span_in_words(question.active),
        *(f"{n:,}" for n in (len(rows), rows[str(config.time)].n_unique(), len(dates))),
    )
    return replace(Source.of(rows, like.label), files=like.files)


def changed_rows(
    base: Version, derivation: Derivation, before: PinnedInputs, after: PinnedInputs, label: str
) -> Source:
    """Return the rows of the dates that a change in the log can reach, for an update.

    An update removes no row. One that the log no longer calls for loses its label instead.
    """
    config, stored = base.manifest.settings, open_source(base.data)
    asking = _asking(derivation, after, stored, config)
    own, key = asking.history.definition, config.key_columns
    since = -np.inf if may_be_behind(base) else _first_change(asking.history, before)
    with blaming(label):
        rows = asking.rows(since)
    ends = own.clock.later(own.place(stored)["at"].to_numpy(), in_ticks(asking.question.horizon))
    old = asking.known.filter(ends >= since)
    if rows.dtypes[0] == old.dtypes[0]:
        rows = pl.concat([rows, old.join(rows, on=key, how="anti")], how="diagonal")
    return Source.of(rows, label)


def may_be_behind(version: Version) -> bool:
    """Whether it may hold events that its rows and labels do not reflect yet."""
    return version.manifest.made_by not in ("run", "update")


def active_entities(
    version: Version, derivation: Derivation, inputs: PinnedInputs, time: pl.Series
) -> Source:
    asking = _asking(derivation, inputs, open_source(version.data), version.manifest.settings)
    if (ids := asking.entities(time)).is_empty():
        raise InputError(
            f"no {ids.columns[0]} has an event in the {span_in_words(asking.question.active)} "
            f"before {time[0]}, so there is none to score."
        )
    return Source.of(ids, version.manifest.label)


def _asking(derivation: Derivation, inputs: PinnedInputs, like: Source, config: Roles) -> Asking:
    assert derivation.asked is not None
    return Asking(History(derivation.asked, inputs), like.read(config.key_columns))


def _first_change(history: History, before: PinnedInputs) -> float:
    (wanted, *lookups), now = history.definition.all_inputs, history.log
    old = before.of(wanted)
    is_looked_up_anew = any(
        history.inputs.of(each).differences(before.of(each))
        for each in correcting(lookups, history.inputs)
    )
    if is_looked_up_anew or old.extent.dates != now.extent.dates:
        return -np.inf
    moments: Sequence[float | None] = [
        *now.changes(old)["at"].bottom_k(1),
        old.extent.last,
        now.extent.last,
    ]
    return min(-np.inf if each is None else each for each in moments)


def _every(config: Roles) -> object:
    return config.question and config.question.every


def _as_ids(keys: pl.Series) -> pl.Series:
    """pandas turns whole numbers into floats if one is missing."""
    if keys.dtype.is_integer():
        return keys.drop_nulls()
    text = normalised(keys).drop_nulls()
    numbers = text.cast(pl.Int64, strict=False)
    return numbers if kind_of(keys.dtype) == "number" and not numbers.has_nulls() else text


def _as_dates(times: pl.Series, config: Roles) -> pl.Series:
    """Convert some of the log's times to the type that the question's dates have."""
    question, is_number = config.question, kind_of(times.dtype) == "number"
    assert question is not None
    if question.is_numeric != is_number and not (is_number and are_times(times)):
        wanted = "a plain number" if is_number else "a duration such as 28d or 12h"
        raise InputError(
            f"time column {times.name!r} has type {times.dtype}, so horizon must be {wanted}."
        )
    if question.is_numeric:
        is_whole = times.dtype.is_integer() and not in_ticks(question.every) % 1
        return times.cast(pl.Int64) if is_whole else as_number(times)
    times = as_times(times).alias(times.name) if is_number else times
    if zone := zone_of(times):
        return read_in(times, check_zone(config.asked_step.time_zone or zone))
    return times if times.dtype == pl.Date else as_datetime(times)
