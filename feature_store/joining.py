"""The point-in-time join: each event gets its entity's latest row that is not from after it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import polars as pl
from pydantic import TypeAdapter, ValidationError

from latentab.base.errors import InputError, did_you_mean
from latentab.base.names import A_COPY
from latentab.config.durations import Span, span_as_number
from latentab.data.clock import Clock, are_dates
from latentab.data.kinds import as_clock, as_datetime, as_number, as_text, kind_of
from latentab.data.spelling import in_own_type, lacks_zone, respelled
from latentab.data.zones import read_in, zone_of
from latentab.feature_store.layout import Version
from latentab.feature_store.manifest import Manifest
from latentab.feature_store.scanning import pick, scan_in_place

# Times are compared as Int64 nanoseconds, which reach from 1678 to 2262.
_LARGEST_MICROSECONDS = 9_200_000_000_000_000


@dataclass(frozen=True)
class Joined:
    """The columns that a join found in the feature set ``name``."""

    name: str
    columns: pl.DataFrame
    """One row for each event."""
    n_matched: int
    warnings: list[str]

    def named_apart_from(self, names: Collection[str]) -> pl.DataFrame:
        """Return the columns, with the suffix ``_NAME`` on any whose name is among ``names``."""
        taken, columns = {*names, *self.columns.columns}, []
        for values in self.columns:
            name = values.name
            while name in (names if name == values.name else taken):
                name += f"_{self.name}"
            taken.add(name)
            columns.append(values.alias(name))
        return pl.DataFrame(columns)


def point_in_time(
    version: Version,
    events: pl.DataFrame,
    on: Sequence[str],
    at: str,
    columns: Sequence[str] | None = None,
    max_age: Any = None,
    as_known: bool = False,
) -> Joined:
    """Look up one stored row for each event. ``FeatureStore.join`` describes the arguments."""
    manifest = version.manifest
    label, time = manifest.label, manifest.settings.time
    for name in (*on, at):
        if name not in events:
            raise InputError(
                f"the events have no column {name!r}. {did_you_mean(name, events.columns)}"
            )
    keys = _stored_keys(on, manifest)
    rows = scan_in_place(version, *["superseded"] * as_known, "data")
    wanted = pick(rows, default_columns(manifest, keys) if columns is None else columns, label)
    stored = pick(rows, [*keys, *filter(None, [time]), "_written_at"], label).collect()
    when, stamps = events.get_column(at), stored.get_column(time) if time else None
    numeric = kind_of((when if stamps is None else stamps).dtype) == "number"
    if numeric and as_known:
        raise InputError("as_known needs dates or timestamps, since it compares with _written_at.")
    if max_age is not None and time is None:
        raise InputError(f"{label} was made without --time, so its rows have no age.")

    written, zone = stored["_written_at"], None if stamps is None or numeric else zone_of(stamps)
    if zone and lacks_zone(when).any():
        when = read_in(when, zone)
    elif stamps is not None and not numeric and not zone and are_dates(stamps) and zone_of(when):
        # A date starts at midnight in the events' zone.
        local = Clock(zone=zone_of(when), is_local=True)
        when, written = (local.times(local.ticks(each)).alias(at) for each in (when, written))
    moments, times = _clocks(when, stamps, numeric)
    left, right = zip(
        *(
            _comparable(events.get_column(a), stored.get_column(b))
            for a, b in zip(on, keys, strict=True)
        ),
        strict=True,
    )
    by = [f"key{i}" for i in range(len(keys))]
    asked = pl.DataFrame({**dict(zip(by, left, strict=True)), "at": moments})
    offered = pl.DataFrame(
        {
            **dict(zip(by, right, strict=True)),
            "time": times,
            "written": _nanoseconds(written),
        }
    )
    chosen = _choose(asked, offered, by, as_known, _age(max_age, numeric))
    used = chosen.drop_nulls().unique().sort()
    position = pl.int_range(pl.len(), dtype=pl.UInt32)
    picked = wanted.filter(position.is_in(used.implode())).collect()
    found = picked.select(pl.all().gather(chosen.rank("dense") - 1))
    target, delay = manifest.settings.target, manifest.settings.label_delay
    if delay and target and target in found.columns:
        known = moments - _in_clock_units(delay) >= (own := offered["time"].gather(chosen))
        if zone not in (None, "UTC"):
            ticks = (own // 1000).cast(pl.Float64).to_numpy()
            arrival = Clock(zone=zone).later(ticks, span_as_number(delay) * 1e6)
            known = moments // 1000 >= pl.Series(arrival, nan_to_null=True)
        labels = found.get_column(target)
        found = found.with_columns(
            labels.zip_with(known.fill_null(False), labels.clear(len(known)))
        )
    doubts = _leak_warnings(manifest, when.filter(chosen.is_not_null()), delay, as_known)
    return Joined(manifest.name, found, chosen.count(), doubts)


def _choose(
    asked: pl.DataFrame, offered: pl.DataFrame, by: list[str], as_known: bool, age: float | None
) -> pl.Series:
    """Return the position of each event's row, or null: the latest in time, then last written."""
    ranked = (
        offered.with_row_index("row")
        .join(asked.select(by), on=by, how="semi")
        .sort("time", "written", "row")
        .with_row_index("rank")
    )
    available = pl.max_horizontal("time", "written") if as_known else pl.col("time")
    # A late correction of an old row does not displace a newer row that was known already.
    best = (
        ranked.select(*by, "rank", available=available)
        .sort("available", "rank")
        .with_columns(pl.col("rank").cum_max().over(by))
    )
    matched = (
        asked.with_row_index("event")
        .sort("at")
        .join_asof(best, left_on="at", right_on="available", by=by, check_sortedness=False)
        .sort("event")
        .join(ranked.select("rank", "row", "time"), on="rank", how="left", maintain_order="left")
    )
    fresh = pl.lit(True) if age is None else pl.col("at") - age <= pl.col("time")
    return matched.select(pl.when(fresh & pl.col("at").is_not_null()).then("row")).to_series()


def _stored_keys(on: Sequence[str], manifest: Manifest) -> list[str]:
    """Return the stored columns to match on. A single name that is not stored means the id."""
    config = manifest.settings
    entity = config.group if config.groups.collapse else config.id
    if not on:
        raise InputError("'on' must name at least one column.")
    return [entity] if entity and len(on) == 1 and on[0] not in manifest.types else list(on)


def default_columns(manifest: Manifest, keys: Sequence[str]) -> list[str]:
    """Return the default columns. They leave out the target and ignored ones, which may leak."""
    config = manifest.settings
    left_out = {config.target, config.weight, config.split.column, *config.ignore}
    left_out |= {name for name, why in manifest.encoder.dropped_columns.items() if why == A_COPY}
    left_out = (left_out - {config.time}) | {*keys}
    return [
        name
        for names in manifest.columns.as_json().values()
        for name in names
        if name not in left_out
    ]


def _comparable(given: pl.Series, stored: pl.Series) -> tuple[pl.Series, pl.Series]:
    if given.dtype == stored.dtype and given.dtype.is_integer():
        return given, stored
    if kind_of(stored.dtype) == "datetime":
        return as_datetime(in_own_type(given, str(stored.dtype))), as_datetime(stored)
    known = as_text(stored)
    return respelled(given, known, str(stored.dtype)), known


def _clocks(when: pl.Series, stamps: pl.Series | None, numeric: bool) -> tuple[pl.Series, Any]:
    """Return the events' and the rows' times in one type. Rows with no time precede all events."""
    if not numeric:
        always = -1000 * _LARGEST_MICROSECONDS
        return _nanoseconds(when), always if stamps is None else _nanoseconds(stamps)
    if stamps is not None and when.dtype.is_integer() and stamps.dtype.is_integer():
        return when.cast(pl.Int64), stamps.cast(pl.Int64)
    return as_number(when), float("-inf") if stamps is None else as_number(stamps)


def _nanoseconds(values: pl.Series) -> pl.Series:
    if getattr(values.dtype, "time_unit", None) == "ns":
        return values.to_physical()
    return (
        as_datetime(values).to_physical().clip(-_LARGEST_MICROSECONDS, _LARGEST_MICROSECONDS) * 1000
    )


def _age(max_age: Any, numeric: bool) -> float | None:
    if max_age is None:
        return None
    try:
        span: Any = TypeAdapter(Span).validate_python(max_age)
    except ValidationError:
        span = None
    if isinstance(span, float if numeric else timedelta) and span_as_number(span) >= 0:
        return _in_clock_units(span)
    wanted = "a plain number, as the time column is" if numeric else "a duration such as 7d or 12h"
    raise InputError(f"max_age must be {wanted}, and not negative; got {max_age!r}.")


def _in_clock_units(span: float | timedelta) -> float:
    """Return a length of time in the units of ``_clocks``; as an integer if it can be exact."""
    if isinstance(span, timedelta):
        return 1000 * (min(span, timedelta(36_500)) // timedelta(microseconds=1))
    return int(span) if span.is_integer() else span


def _leak_warnings(
    manifest: Manifest, when: pl.Series, delay: float | timedelta | None, as_known: bool
) -> list[str]:
    """Warn if the encoder saw labels that were not known at ``when``, the matched events' times."""
    label, latest = manifest.label, manifest.encoder.latest_label_time
    if manifest.settings.time is None and len(when):
        values = "the encoder's labels" if as_known else "its values and the encoder's labels"
        return [f"{label} was made without --time, so {values} may be from after the events."]
    if latest is None:
        return []
    arrival = as_clock(pl.Series([latest]))[0] + span_as_number(delay or 0.0)
    if n_early := (as_clock(when) < arrival).sum():
        which = "the last of which arrived (by label_delay)" if delay else "which is"
        return [
            f"the encoder of {label} was trained on labels up to {latest}, {which} after "
            f"{n_early:,} of the {len(when):,} matched events. A backtest on those will look too "
            "good; use a version that was trained before them."
        ]
    return []
