"""Checking a history step against the tables' headers, and filling in its defaults."""

import re
from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from latentab.base.errors import InputError, Warn, ignore, quoted
from latentab.config import Roles
from latentab.config.derive import HistorySettings
from latentab.data.clock import Clock, are_times
from latentab.data.keys import Fold, folds_for
from latentab.data.kinds import kind_of, parse_iso
from latentab.data.target import Target
from latentab.derived.history.definition import Definition, Role
from latentab.derived.history.label import Label
from latentab.derived.join import Join
from latentab.inputs.description import Input, in_ticks
from latentab.inputs.pinning import headers
from latentab.places.paths import absolute
from latentab.readers.source import Source, blaming

MAX_DEFAULT_COLUMNS = 40
_SAMPLE_ROWS = 200_000
_TIME_NAME = re.compile(r"(?i:time|date|day|when|created|epoch|(?:^|_)(?:ts|at|t|ms)$)|[a-z]At$")
_CODE_NAME = re.compile(r"(?:^|[\W_])(?i:id|key|code)$|[a-z]I[dD]$")


def resolve(
    config: Roles,
    rows: Source,
    features: Sequence[str],
    target: Target | None,
    warn: Warn,
    given: Source,
    planned: Sequence[Definition] = (),
) -> list[Definition]:
    """Return the steps' definitions, as yet without features.

    ``features`` names the table's columns whose past is summarised by default. ``rows`` may
    be only a header, and the times and keys are then looked at in ``given``. A log is opened unless
    its step is ``planned`` already.
    """
    names, definitions = [step.title for step in config.history_steps], list[Definition]()
    for position, (step, name) in enumerate(zip(config.history_steps, names, strict=True)):
        if planned and step.table:
            definitions.append(planned[position])
            continue
        with blaming(f"derive step {name!r}"):
            step = _with_key(step.model_copy(update={"name": name}), config, rows)
            shared = names.count(name) > 1 and step.key != [config.id]
            prefix = "_".join([name, "by", *step.key]) if shared else name
            if any(other.prefix == prefix for other in definitions):
                raise InputError("an earlier step has this name and key. Give it another name.")
            times = given.read([str(config.time)]).to_series()
            if step.table is None:
                lookups, inputs = list[Join](), _own_past(step, config, rows, features, target)
                clock, label_columns = Clock.between(times, times, None, ""), list[str]()
            else:
                step, lookups, inputs, clock, label_columns = _from_log(
                    step, config, rows, times, warn
                )
            _check_spans(step, config, rows)
        has_labels = step.table is None and config.target in inputs
        definitions.append(
            Definition(
                settings=step,
                lookups=lookups,
                prefix=prefix,
                row_time=str(config.time),
                row_id=config.id if step.table is None else None,
                numeric_time=_is_numeric(rows, str(config.time)),
                clock=clock,
                key_folds=_key_folds(step, given),
                inputs=inputs,
                target=config.target if has_labels else None,
                label_delay=in_ticks(config.label_delay or 0.0) if has_labels else 0,
                question=config.question if step.asked else None,
                label_columns=label_columns,
            )
        )
    return definitions


def _with_key(step: HistorySettings, config: Roles, rows: Source) -> HistorySettings:
    if config.time is None:
        raise InputError("history needs each row's time, so give --time.")
    if config.groups.collapse:
        raise InputError("history cannot be combined with groups.collapse.")
    if not (key := step.key or list(filter(None, [config.id]))):
        raise InputError(f"history needs a key. Give --id, or set derive.{step.name}.key.")
    if step.side_key and len(step.side_key) != len(key):
        raise InputError("side_key must name as many columns as key.")
    for name in key:
        rows.require(name, "given as the history's key")
    if config.target in (*key, *([] if config.label and step.table else step.filter)):
        raise InputError(f"the target {config.target!r} would leak as a key or in a filter.")
    return step.model_copy(update={"key": key})


def _own_past(
    step: HistorySettings,
    config: Roles,
    rows: Source,
    features: Sequence[str],
    target: Target | None,
) -> dict[str, Role]:
    if step.time not in (None, config.time):
        raise InputError("without a table, the events' time is the one given as --time.")
    if config.label_delay is None and config.target in (step.columns or ()):
        raise InputError(
            f"the past of the target {config.target!r} can be used only once it is known. Set "
            "label_delay to say when that is."
        )
    categorical = {*step.categorical, *config.categorical}
    labels = [target.column] if target and config.label_delay is not None else []
    if target and target.task == "multiclass":
        categorical.add(target.column)
    offered = [*labels, *(name for name in features if name not in (*step.key, config.time))]
    return _roles(step, rows, offered, categorical, ignore)


def _key_folds(step: HistorySettings, given: Source) -> list[list[Fold]]:
    if step.table is None or step.exact_keys:
        return []
    keys = given.read([name for name in step.key if name in given.schema])
    return [folds_for(keys[name]) if name in keys else ["space"] for name in step.key]


def _from_log(
    step: HistorySettings, config: Roles, rows: Source, times: pl.Series, warn: Warn
) -> tuple[HistorySettings, list[Join], dict[str, Role], Clock, list[str]]:
    keys, log = step.side_key or step.key, open_log(step, config)
    target, codes = None if config.label else config.target, _codes(step, config)
    for name in keys:
        log.require(name, f"the key that links it to {rows.label}; side_key can name another")
    if step.event_id:
        log.require(step.event_id, "given as event_id")
    time = step.time or _time_column(step, config, rows, log)
    log.require(time, "given as the events' time")
    with blaming(log.label):
        first = next(log.batches([time], _SAMPLE_ROWS)).to_series()
        clock = Clock.between(times, first, step.time_zone, f"derive.{step.name}.time_zone")
    header, lookups = pl.DataFrame(schema=log.schema).to_dict(), []
    if kind_of(first.dtype) == "number":
        header[time] = clock.times(header[time])
    for lookup in step.lookups:
        for name in lookup.key:
            if name not in header:
                log.require(name, f"the key of the lookup {lookup.table}")
        join = Join(**lookup.model_dump(exclude_unset=True))
        lookups.append(join := join.resolved(config.model_copy(update={"time": time}), header))
        header |= join.apply(header, headers(join.input), warn)
    if target in (step.columns or ()):
        raise InputError(
            f"{log.label} has a column {config.target!r}, like the target, and the target's past "
            "may be used only by a step with no table. If it is something else, rename it."
        )
    if target in header and step.columns is None:
        warn(f"{log.label}: {config.target!r} has the target's name, so it is not summarised.")
    left_out = (*keys, time, step.event_id, target, *(config.ignore if step.asked else ()))
    offered = [name for name in header if name not in left_out]
    roles = _roles(step, Source.of(pl.DataFrame(header), log.label), offered, set(codes), warn)
    filled: dict[str, object] = {"table": absolute(str(step.table)), "time": time, "lookups": []}
    filled["categorical"] = codes if step.asked else step.categorical
    label_columns = []
    if step.asked:
        (label := Label.parse(str(config.label), header)).check(
            header
            | {time: header[time] if _is_numeric(rows, time) else pl.Series(dtype=pl.Datetime)}
        )
        label_columns = label.columns
    return step.model_copy(update=filled), lookups, roles, clock, label_columns


def open_log(step: HistorySettings, config: Roles) -> Source:
    keys = step.side_key or step.key or [str(config.id)]
    given = step.model_dump(include={"name", "table", "time", "event_id", "csv"})
    named = [*(step.columns or ()), *step.filter, *([] if step.time else [str(config.time)])]
    return Input(role="log", key=keys, codes=_codes(step, config), columns=named, **given).open()


def _codes(step: HistorySettings, config: Roles) -> list[str]:
    """A question's ``categorical`` can name the columns of its log."""
    keys = (name for lookup in step.lookups for name in lookup.key)
    return [*keys, *step.categorical, *(config.categorical if step.asked else ())]


def _roles(
    step: HistorySettings, events: Source, offered: list[str], categorical: set[str], warn: Warn
) -> dict[str, Role]:
    """Give each column its role by its name and type alone, so that no event can change it.

    Dates are left out: one such as a delivery date is often filled in long after its event.
    """
    for name in (*(step.columns or ()), *step.categorical, *step.filter):
        events.require(name, "named in the history's settings")
    kinds = {name: kind_of(dtype) for name, dtype in events.schema.items()}
    usable = [name for name, kind in kinds.items() if kind in ("number", "boolean", "text")]
    if bad := [name for name in step.columns or () if name not in usable]:
        raise InputError(f"only numbers and categories can be summarised, not {quoted(bad)}.")
    if (names := step.columns) is None:
        names = [n for n in offered if n in usable and not n.startswith("__index_level_")]
        if left := names[MAX_DEFAULT_COLUMNS:]:
            warn(
                f"{events.label}: only its first {MAX_DEFAULT_COLUMNS} columns are summarised, not "
                f"{quoted(left)}. List those that you want under 'columns'."
            )
        names = names[:MAX_DEFAULT_COLUMNS]

    def is_category(name: str) -> bool:
        is_code = events.schema[name].is_integer() and _CODE_NAME.search(name)
        return bool(name in categorical or kinds[name] == "text" or is_code)

    return {name: "category" if is_category(name) else "number" for name in names}


def _time_column(step: HistorySettings, config: Roles, rows: Source, log: Source) -> str:
    """Return the log's only column of times, or the one that is named like the table's."""
    if config.time in log.schema:
        return str(config.time)
    found = [name for name, dtype in log.schema.items() if kind_of(dtype) == "datetime"]
    if not found:
        head = next(log.batches(size=100))
        texts = (values for values in head if kind_of(values.dtype) == "text")
        found = [v.name for v in texts if parse_iso(v.cast(pl.String)).count() > v.count() / 2]
        named = (v for v in head if v.dtype.is_numeric() and _TIME_NAME.search(v.name))
        found += [v.name for v in named if _is_numeric(rows, str(config.time)) or are_times(v)]
    if len(found) != 1:
        among = f"It could be {quoted(found)}. " if found else "None of its columns holds dates. "
        raise InputError(
            f"it is not clear which column of {log.label} is the time to compare with "
            f"{config.time!r} in {rows.label}. {among}Name it with "
            f"--set derive.{step.name}.time=COLUMN."
        )
    return found[0]


def _check_spans(step: HistorySettings, config: Roles, rows: Source) -> None:
    numeric = _is_numeric(rows, str(config.time))
    for span in (step.lag, *step.windows):
        if span and isinstance(span, timedelta) == numeric:
            raise InputError(
                f"time column {config.time!r} has type {rows.schema[str(config.time)]}, so lag and "
                f"windows must be {'plain numbers' if numeric else 'durations such as 7d or 12h'}."
            )


def _is_numeric(source: Source, column: str) -> bool:
    return kind_of(source.schema[column]) == "number"
