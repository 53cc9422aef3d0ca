"""A side table without a time. Each delivery is an edition, which holds the keys that differ.

A stored row keeps the edition that was the latest when it was first stored, and so does an event.
"""

import math
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from latentab.data.kinds import kind_of
from latentab.inputs import segments
from latentab.inputs.delivery import Delivery
from latentab.inputs.description import Input, joined_key, ticks
from latentab.inputs.pinned import PinnedInput
from latentab.inputs.segments import KEY, Segment, unmatched
from latentab.readers.source import Source

_KNOWN = pl.col("known_at")


def merged(
    before: PinnedInput, delivery: Delivery, now: float, stored: Source | None, scratch: Path
) -> PinnedInput:
    """``stored`` has the rows of the version that ``before`` is from."""
    given, wanted = delivery.rows, delivery.rows.input
    schema = {"key": pl.String(), **segments.common_schema([*before.segments, *given.segments])}
    schema = {name: dtype for name, dtype in schema.items() if name in ("key", *given.types)}
    new, before = segments.conformed(given.read(), schema), before.but(files=given.files)
    if before.segments and (
        unknown := [name for name in schema if name not in ("key", *before.types)]
    ):
        # Of a new column no earlier values are known, so every edition gets the first that are.
        parts = (rows.join(new["key", *unknown], on="key", how="left") for rows in before.parts())
        before = before.but(segments=[Segment.of(rows, scratch) for rows in parts])
    old = pl.concat(segments.conformed(latest(rows), schema) for rows in before.parts())
    gone = old.join(new, on="key", how="anti").select("key", gone=True)
    is_part = wanted.covers == "new" or delivery.start is not None
    edition = [new.filter(unmatched(new, old)), gone.clear() if is_part else gone]
    has_past = before.n_rows > len(old)
    if not before.segments or (wanted.covers == "all" and (has_past or any(map(len, edition)))):
        return before.but(segments=[], stored_rows=[]).revised(
            [Segment.of(new.with_columns(known_at=now), scratch)]
        )
    if not any(map(len, edition)):
        return before
    rows = pl.concat(edition, how="diagonal").with_columns(
        pl.col("gone").fill_null(False), known_at=now
    )
    after = closed(before.but(input=wanted), stored, scratch).revised([Segment.of(rows, scratch)])
    if not wanted.keeps_editions and after.n_rows > 2 * len(new) + 1000:
        return after.but(segments=[]).revised(
            [Segment.of(latest(r), scratch) for r in after.parts()]
        )
    return after


def closed(pinned: PinnedInput, stored: Source | None, scratch: Path) -> PinnedInput:
    """Tie each stored row that belongs to no earlier edition to the latest."""
    if (
        stored is None
        or not (names := _row_columns(pinned.input))
        or not {*names} <= {*stored.schema}
    ):
        return pinned
    rows = _row_names(pinned.input, stored.read(names).to_dict()).drop_nulls().unique()
    if (rows := rows.join(_ledger(pinned, rows), on=["key", "at"], how="anti")).is_empty():
        return pinned
    ledger = Segment.of(rows.with_columns(known_at=pinned.editions[-1]), scratch)
    return pinned.but(stored_rows=[*pinned.stored_rows, ledger])


def united(
    first: tuple[PinnedInput, Source], second: tuple[PinnedInput, Source], scratch: Path
) -> PinnedInput:
    """Return the editions of two versions, so that the rows of each keep their values."""
    if not first[0].differences(second[0]):
        return first[0]
    ours, theirs = (closed(pin, rows, scratch) for pin, rows in (first, second))
    lacking = [t for t in theirs.editions if t > ours.editions[0] and t not in ours.editions]
    forked = min(lacking, default=math.inf) <= _KNOWN
    keys = pl.concat(pin.read(["key"], forked) for pin in (ours, theirs)).unique()
    added = []
    # From the fork on, each edition states every key that either version has changed.
    for pin, times in (
        (theirs, lacking),
        (ours, ours.editions.to_frame().filter(forked)["known_at"]),
    ):
        for time in times:
            state = latest(pin.read(None, KEY.is_in(keys["key"].implode()) & _KNOWN.le(time)))
            rows = keys.join(state, on="key", how="left")
            rows = rows.with_columns(pl.col("gone").fill_null(True), known_at=time)
            added.append(Segment.of(rows, scratch))
    ledgers = {each.file: each for each in (*ours.stored_rows, *theirs.stored_rows)}
    return ours.revised(added).but(stored_rows=[*ledgers.values()], files=[])


def known_at(pinned: PinnedInput, columns: Mapping[str, pl.Series]) -> pl.Series | None:
    """Return, for each row that was stored before the latest edition, the time of its own."""
    if not (pinned.stored_rows and all(name in columns for name in _row_columns(pinned.input))):
        return None
    rows = _row_names(pinned.input, columns)
    found = rows.join(_ledger(pinned, rows), on=["key", "at"], how="left", maintain_order="left")
    return found["known_at"]


def _row_columns(wanted: Input) -> list[str]:
    keys = [wanted.row_id] if wanted.row_id else wanted.row_keys
    return [*keys, wanted.row_time] if wanted.row_time else []


def _row_names(wanted: Input, columns: Mapping[str, pl.Series]) -> pl.DataFrame:
    """A row is known by its id and time or, without an id, by its key in the table and its time."""
    *keys, times = (columns[name] for name in _row_columns(wanted))
    return pl.DataFrame([joined_key(keys), ticks(times, kind_of(times.dtype) == "number")])


def _ledger(pinned: PinnedInput, rows: pl.DataFrame) -> pl.DataFrame:
    keys = rows["key"].drop_nulls().unique()
    found = pinned.but(segments=pinned.stored_rows).read(["key", "at", "known_at"], keys=keys)
    return found.group_by("key", "at").min()


def latest(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort("known_at").unique("key", keep="last").filter(~pl.col("gone"))
