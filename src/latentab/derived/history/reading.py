"""Reading the user's event log, with its lookups and its filter, into an ``EventLog``."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import polars as pl

from latentab.data.kinds import as_number
from latentab.data.spelling import respelled
from latentab.derived.base import Warn
from latentab.derived.history.definition import Definition
from latentab.derived.history.log import EventLog
from latentab.derived.history.settings import Bounds, HistorySettings
from latentab.errors import InputError
from latentab.readers.fetching import find_files
from latentab.readers.source import Source, blaming, fingerprint_of, open_source

_BATCH_CELLS = 5_000_000


def open_log(settings: HistorySettings) -> Source:
    keys = (
        *(settings.side_key or settings.key),
        *(k for each in settings.lookups for k in each.key),
    )
    try:
        codes, time = {*keys, *settings.categorical}, [*filter(None, [settings.time])]
        return open_source(str(settings.table), settings.csv, codes, expected=time)
    except InputError as error:
        # The reader's message suggests csv.* settings, which would apply to the main table.
        own = f"derive.{settings.name}.csv."
        raise InputError(re.sub(r"(?<= )csv\.(?=[a-z])", lambda _: own, str(error))) from error


def files_fingerprint(settings: HistorySettings) -> str:
    """Hash the files of the log and of its lookups."""
    tables = filter(None, (settings.table, *(lookup.table for lookup in settings.lookups)))
    return fingerprint_of([file for table in tables for file in find_files(table)])


def read_log(definition: Definition, scratch: Path, warn: Warn) -> EventLog:
    source = open_log(definition.settings)
    for note in source.notes:
        warn(f"{source.label}: {note}")
    batches = _batches(definition, source, warn)
    return EventLog.of(batches, source.n_rows, definition.numeric_time, scratch)


def own_events(definition: Definition, rows: Source) -> pl.DataFrame:
    """Return the table's rows as events, with their ``id`` and whether the filter keeps them."""
    settings = definition.settings
    wanted = (*settings.key, definition.row_time, definition.row_id, *settings.filter)
    present = [name for name in definition.inputs if name in rows.schema]
    frame = rows.read([*filter(None, wanted), *present])
    ids = (
        definition.joined_key(frame, [definition.row_id])
        if definition.row_id
        else pl.lit(None, pl.String)
    )
    events = definition.placed(frame).with_columns(id=ids, **_inputs(definition, frame.to_dict()))
    return _usable(events.filter(_is_kept(settings, frame.to_dict())))


def _batches(definition: Definition, source: Source, warn: Warn) -> Iterator[pl.DataFrame]:
    settings = definition.settings
    keys, time = settings.side_key or settings.key, str(settings.time)
    looked_up = {f"{each.name}_{name}" for each in settings.lookups for name in each.columns}
    wanted = (*keys, time, *definition.inputs, *settings.filter)
    wanted += tuple(name for lookup in settings.lookups for name in lookup.reads)
    needed = [name for name in dict.fromkeys(wanted) if name not in looked_up]
    for name in needed:
        source.require(name, "which the history needs")
    tables: dict[int, pl.DataFrame] = {}
    unmatched: dict[int, str] = {}
    n_timeless = 0
    for batch in source.batches(needed, max(_BATCH_CELLS // len(needed), 1000)):
        columns = batch.to_dict()
        with blaming(source.label):
            for position, lookup in enumerate(settings.lookups):
                tables[position] = lookup.reference(columns, tables.get(position))
                notes: list[str] = []
                columns |= lookup.apply(columns, tables[position], notes.append)
                if notes:
                    unmatched.setdefault(position, notes[0])
            times = definition.ticks(columns[time])
            events = pl.DataFrame({"key": definition.joined_key(batch, keys), "at": times})
            events = events.with_columns(**_inputs(definition, columns))
            yield _usable(events.filter(_is_kept(settings, columns)))
        n_timeless += times.null_count()
    for note in unmatched.values():
        warn(f"{source.label}: {note}")
    if n_timeless:
        warn(f"{source.label}: {n_timeless:,} events have no {time!r}, and are left out.")


def _inputs(definition: Definition, columns: Mapping[str, pl.Series]) -> dict[str, pl.Expr]:
    """Convert the summarised columns. An infinite number, or a column that is absent, is null."""
    converted = {}
    for name, role in definition.inputs.items():
        values = columns.get(name, pl.Series([None])).alias(name)
        if role == "number":
            values = as_number(values)
            values = values.set(values.is_infinite().fill_null(False), None)
        else:
            values = definition.spelled(values)
        converted[definition.slot(name)] = pl.lit(values if name in columns else None, values.dtype)
    return converted


def _is_kept(settings: HistorySettings, columns: Mapping[str, pl.Series]) -> pl.Expr:
    kept = pl.lit(True)
    for name, wanted in settings.filter.items():
        if isinstance(wanted, Bounds):
            numbers = as_number(columns[name])
            kept &= True if wanted.min is None else numbers >= wanted.min
            kept &= True if wanted.max is None else numbers <= wanted.max
        else:
            is_flag = columns[name].dtype == pl.Boolean
            levels = pl.Series([v.lower() if is_flag else v for v in wanted], dtype=pl.String)
            kept &= respelled(columns[name], levels).is_in(levels.implode())
    return kept


def _usable(events: pl.DataFrame) -> pl.DataFrame:
    return events.filter(pl.col("key").is_not_null() & pl.col("at").is_finite())
