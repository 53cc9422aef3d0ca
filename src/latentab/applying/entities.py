"""Turning a list of entities into rows, as of one moment."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl

from latentab.base.errors import InputError, Warn, quoted
from latentab.config import Roles
from latentab.data.clock import Clock, unit_of
from latentab.data.kinds import as_clock, as_datetime, as_number, as_text, kind_of
from latentab.data.spelling import in_own_type, respelled
from latentab.data.zones import read_in
from latentab.derived.base import nearest_in_time
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import pick, scan
from latentab.readers.source import Source, blaming, open_source


def moment_of(at: str, version: Version) -> pl.Series:
    """Read ``--at`` as one value of the version's time column."""
    if (name := version.manifest.settings.time) is None:
        raise InputError(
            f"--at needs a version made with --time, and {version.manifest.label} was not."
        )
    dtype = scan(version.parts).collect_schema()[name]
    return (present_in(dtype, version) if at == "now" else _parse(at, dtype)).alias(name)


def present_in(dtype: pl.DataType, version: Version) -> pl.Series:
    """Return now. Where times are numbers of no known unit, that is the newest row's time."""
    if kind_of(dtype) != "number":
        if zone := getattr(dtype, "time_zone", None):
            return pl.Series([datetime.now(UTC)]).dt.convert_time_zone(zone)
        return pl.Series([datetime.now(ZoneInfo(_zone_of_steps(version))).replace(tzinfo=None)])
    name = str(version.manifest.settings.time)
    newest = pick(scan(version.parts), [name], "").max().collect().to_series()
    if (unit := unit_of(newest)) is None:
        return newest
    return Clock(unit=unit).ticks(pl.Series([datetime.now(UTC)]), numeric=True).cast(dtype)


def _zone_of_steps(version: Version) -> str:
    """Times without a zone are in the one that the history steps were told, or else in UTC."""
    zones = (
        h.get("clock", {}).get("zone")
        for h in (version.manifest.derivation or {}).get("histories", ())
    )
    return next(filter(None, zones), "UTC")


def rows_as_of(
    given: Source, moment: pl.Series, version: Version, needs: Collection[str], warn: Warn
) -> Source:
    """Give every row the time ``moment``.

    A needed column that the rows lack comes from the entity's latest stored row up to that time.
    """
    config, stored = version.manifest.settings, open_source(version.data)
    assert config.time is not None
    frame = given.read().with_columns(pl.lit(moment).first())
    if config.id and (absent := [name for name in needs if name not in frame.columns]):
        given.require(config.id, "which names the entities to score")
        with blaming(given.label):
            known = stored.read([config.id, config.time, *absent])
            frame = with_stored_values(frame, known, config, absent, warn)
    return replace(Source.of(frame, given.label), files=given.files, notes=given.notes)


def with_stored_values(
    rows: pl.DataFrame, known: pl.DataFrame, config: Roles, absent: Sequence[str], warn: Warn
) -> pl.DataFrame:
    """Add these columns from each entity's latest ``known`` row up to its row's time."""
    assert config.id is not None
    ids, dtype = as_text(known[config.id]), str(known.schema[config.id])

    def placed(each: pl.DataFrame) -> pl.DataFrame:
        keys = respelled(each[str(config.id)], ids, dtype).alias("key").to_frame()
        if config.time is None:
            return keys.with_columns(at=0.0)
        times = in_own_type(each[config.time], str(known.schema[config.time]))
        return keys.with_columns(at=as_clock(times))

    places = nearest_in_time(placed(rows), placed(known).with_row_index("place"), ["key"])["place"]
    if n_unknown := places.null_count():
        warn(
            f"{n_unknown:,} of {len(rows):,} entities have no stored row up to that time, so "
            f"{quoted(absent)} are missing for them. Add those columns to the rows."
        )
    return rows.hstack([known[name].gather(places) for name in absent])


def _parse(at: str, dtype: pl.DataType) -> pl.Series:
    """Return the time as one value, in the type of the time column if that loses nothing."""
    numeric = kind_of(dtype) == "number"
    try:
        text = pl.Series([at.strip()])
        moment = as_number(text) if numeric else as_datetime(text)
    except InputError:
        moment = pl.Series([None])
    if not moment.count():
        wanted = "a number" if numeric else "a time such as 2025-01-31, 2025-01-31T09:00 or now"
        raise InputError(f"--at takes {wanted}, not {at!r}.")
    if zone := getattr(dtype, "time_zone", None):
        return read_in(text, zone)
    cast = moment.cast(dtype, strict=False)
    return cast if kind_of(dtype) != "text" and cast.cast(moment.dtype).equals(moment) else moment
