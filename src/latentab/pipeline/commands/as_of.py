"""``--at``: turning a list of entities into rows, as of one moment."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl

from latentab.base.errors import InputError, Warn, quoted
from latentab.data.kinds import as_clock, as_datetime, as_number, as_text, kind_of
from latentab.data.spelling import respelled
from latentab.data.zones import read_in
from latentab.derived.base import nearest_in_time
from latentab.feature_store.layout import Version
from latentab.feature_store.scanning import scan
from latentab.readers.source import Source, blaming, open_source


def moment_of(at: str, version: Version) -> pl.Series:
    """Read ``--at`` as one value of the version's time column."""
    if (name := version.manifest.settings.time) is None:
        raise InputError(
            f"--at needs a version made with --time, and {version.manifest.label} was not."
        )
    return _parse(at, scan(version.parts).collect_schema()[name]).alias(name)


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
        known = stored.read([config.id, config.time, *absent])
        ids, dtype = as_text(known[config.id]), str(known.schema[config.id])
        with blaming(given.label):
            rows, side = (
                pl.DataFrame(
                    {
                        "key": respelled(each[config.id], ids, dtype),
                        "at": as_clock(each[config.time]),
                    }
                )
                for each in (frame, known)
            )
        places = nearest_in_time(rows, side.with_row_index("place"), ["key"])["place"]
        frame = frame.hstack([known[name].gather(places) for name in absent])
        if n_unknown := places.null_count():
            warn(
                f"{n_unknown:,} of {len(frame):,} entities have no stored row up to "
                f"{moment[0]}, so {quoted(absent)} are missing for them. Add those columns to "
                f"{given.label}."
            )
    return replace(Source.of(frame, given.label), files=given.files, notes=given.notes)


def _parse(at: str, dtype: pl.DataType) -> pl.Series:
    """Return the time as one value, in the type of the time column if that loses nothing."""
    numeric = kind_of(dtype) == "number"
    try:
        text = pl.Series([datetime.now(UTC) if at == "now" else at.strip()])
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
