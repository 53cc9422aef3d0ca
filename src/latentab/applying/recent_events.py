"""``_events`` in a request: an entity's events that the store may not have yet."""

import json
import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from latentab.base.errors import InputError, did_you_mean, quoted
from latentab.data.kinds import kind_of
from latentab.data.spelling import in_own_type, matching_names, normalised
from latentab.derived.derivation import Derivation
from latentab.derived.history.fitted import History
from latentab.feature_store.deleted import Deleted
from latentab.inputs import segments
from latentab.inputs.collection import PinnedInputs
from latentab.inputs.description import folded_key, joined_key
from latentab.inputs.pinned import PinnedInput, deleted_among
from latentab.readers.source import Source, blaming

EVENTS = "_events"
MAX_EVENTS = 10_000


def parsed(cell: Any) -> Mapping[str, Any]:
    """Read one row's value, which in a CSV request is JSON text."""
    try:
        found = json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        found = cell
    if found is None or (isinstance(found, float) and math.isnan(found)):
        return {}
    if not isinstance(found, Mapping):
        raise InputError(f"{EVENTS} must map a history step's name to a list of events.")
    return found


def with_events(
    derivation: Derivation,
    inputs: PinnedInputs,
    row: pl.DataFrame,
    given: Mapping[str, Any],
    deleted: Deleted,
) -> tuple[PinnedInputs, float]:
    """Return the inputs with the events of one row's entity. Nothing is stored.

    Also return by how many microseconds the newest of them is after the row, if at all.
    """
    ahead = 0.0
    logs = {pin.input.name for pin in inputs if pin.input.role == "log"}
    for name, events in given.items():
        if name not in logs:
            raise InputError(f"{EVENTS} names no log {name!r}. {did_you_mean(str(name), logs)}")
        steps = [own for own in derivation.histories if own.name == name and not own.is_own_past]
        with blaming(f"{EVENTS}.{name}"):
            columns = _as_frame(events)
            for history in (History(own, inputs) for own in steps if len(columns)):
                key, at = history.definition.placed(row)["key", "at"]
                if key.has_nulls():
                    raise InputError(f"the row has no {quoted(history.definition.settings.key)}.")
                new = _as_segment(history, columns, key)
                if at.count() and not history.definition.numeric_time:
                    ahead = max(ahead, new["at"].top_k(1)[0] - at[0] + 1)
                new = (
                    new.filter(~deleted_among(new, history.log.input, deleted)) if deleted else new
                )
                inputs = inputs.swapped(history.log, _amended(history, new, key))
    return inputs, ahead


def _as_frame(events: Any) -> pl.DataFrame:
    events = list(events) if isinstance(events, np.ndarray | tuple) else events or []
    if not isinstance(events, list) or not all(isinstance(each, Mapping) for each in events):
        raise InputError("it must be a list of events, each of which maps columns to values.")
    if len(events) > MAX_EVENTS:
        raise InputError(f"it has {len(events):,} events, and the limit is {MAX_EVENTS:,}.")
    names = dict.fromkeys(name for each in events for name in each)
    columns = (pl.Series(str(n), [each.get(n) for each in events], strict=False) for n in names)
    return Source.of(pl.DataFrame(columns), EVENTS).flattened().read()


def _as_segment(history: History, events: pl.DataFrame, key: pl.Series) -> pl.DataFrame:
    """Give the events the layout and the types of the stored ones."""
    log, own = history.log, history.log.input
    needed = [str(own.time), *history.definition.input.columns]
    known = {*needed, *log.columns, *own.key, own.event_id or needed[0]}
    columns = events.rename(matching_names(events.columns, known)).to_dict()
    if lacking := [name for name in needed if name not in columns and name not in own.key]:
        raise InputError(f"the events lack {quoted(lacking)}. Send null if a value is unknown.")
    if all(name in columns for name in own.key):
        theirs = folded_key(joined_key([columns[n] for n in own.key]), history.definition.key_folds)
        if len(others := theirs.filter(theirs != key[0])):
            raise InputError(
                f"an event is of {quoted(others[:1])}, which is not this row's entity."
            )
    times = own.clock.ticks(columns[str(own.time)], own.numeric_time)
    if times.has_nulls():
        raise InputError(f"an event has no {own.time!r}.")
    made = [key.new_from_index(0, len(times)), times]
    if own.event_id in columns:
        made.append(normalised(columns[str(own.event_id)]).alias("id"))
    for name in (name for name in log.columns if name in columns):
        made.append(_in_type(columns[name], log.types[f".{name}"]).alias(f".{name}"))
    return pl.DataFrame(made) if "id" in (v.name for v in made) else _without_ids(made)


def _without_ids(columns: list[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame(columns).with_columns(id=pl.lit(None, pl.String))


def _in_type(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Keep the stored type if it holds the values, since equal events must be found equal."""
    if not values.count():
        return values.cast(pl.Null).cast(dtype)
    values = in_own_type(values, str(dtype))
    if kind_of(dtype) == "text":
        return segments.conformed(values.to_frame(), {values.name: pl.String()}).to_series()
    cast = values if dtype == pl.Null else values.cast(dtype, strict=False)
    is_exact = dtype.is_float() or cast.cast(values.dtype).equals(values)
    return cast if is_exact else values


def _amended(history: History, new: pl.DataFrame, key: pl.Series) -> PinnedInput:
    """An event replaces the stored one with its id. Without an id, an equal one is that event."""
    log, ids = history.log, pl.col("id")
    new = new.filter(ids.is_null() | ids.is_last_distinct())
    stored = log.read(keys=history.spelled(key))
    replaced = stored.filter(ids.is_in(new["id"].drop_nulls().implode()))
    names = [name for name in new.columns if name not in ("key", "id")]
    types = segments.wider_types([stored[names].schema, new[names].schema]) | {"at": pl.Float64()}
    theirs, ours = (segments.conformed(rows, types) for rows in (stored, new))
    is_new = segments.unmatched(ours, theirs) | new["id"].is_not_null().to_numpy()
    # An event's lookups keep the values that they had when it was first known.
    since = new["id"].replace_strict(
        replaced["id"], replaced["known_at"], default=time.time() * 1e6, return_dtype=pl.Float64
    )
    return log.amended(new.with_columns(known_at=since).filter(is_new), replaced)
