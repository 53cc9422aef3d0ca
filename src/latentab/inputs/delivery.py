"""Reading what a source delivers: the files that have changed since it was last pinned."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from pyarrow import parquet

from latentab.base.errors import InputError, Warn, quoted
from latentab.data.spelling import normalised
from latentab.databases.cursors import cursor_values
from latentab.databases.exports import export_of
from latentab.feature_store.deleted import Deleted
from latentab.inputs import segments
from latentab.inputs.description import SEPARATOR, Input, shown
from latentab.inputs.pinned import PinnedInput, SourceFile, deleted_among
from latentab.inputs.repeats import check_repeated_ids
from latentab.inputs.segments import AT, KEY, Segment
from latentab.readers.source import Source, blaming
from latentab.runtime.progress import counted

_BATCH_CELLS = 8_000_000


@dataclass(frozen=True)
class Delivery:
    rows: PinnedInput
    """The rows of the files that were read, with a record of those files."""
    settled: list[SourceFile]
    """The files that have not changed, and were not read."""
    earlier: list[SourceFile]
    """The files that have changed or gone, as they were."""
    start: int | None = None
    """If only some of a database's rows were read, the cursor's value from which they are."""

    @classmethod
    def read(
        cls,
        wanted: Input,
        states: Mapping[str, str],
        before: PinnedInput,
        deleted: Deleted,
        scratch: Path,
        warn: Warn,
    ) -> Self | None:
        """Return None if the source is as it was at ``before``, and is to be read as it was."""
        present = {name: (_hashed(name), _hashed(state)) for name, state in states.items()}
        now, is_alike = set(present.values()), is_read_alike(wanted, before, deleted)
        settled = [file for file in before.files if is_alike and (file.name, file.state) in now]
        if settled and len(settled) == len(before.files) == len(present):
            return None
        earlier = [file for file in before.files if file not in settled]
        if not wanted.time or any(f.adopts and not is_older(f, settled) for f in earlier):
            settled, earlier = [], before.files  # it is not known which rows were theirs
        kept = {file.name for file in settled}
        unread = {name: pair for name, pair in present.items() if pair[0] not in kept}
        if settled and not unread:
            return cls(PinnedInput(input=wanted), settled, earlier)
        source = wanted.open(unread if settled else None)
        for note in source.notes:
            warn(f"{source.label}: {note}")
        for name in filter(None, (*wanted.key, wanted.time, wanted.event_id, *wanted.columns)):
            source.require(name, f"which the step {wanted.name!r} needs")
        names = [n for n in dict.fromkeys((*wanted.columns, *before.columns)) if n in source.schema]
        with blaming(source.label):
            check_repeated_ids(wanted, source)
            batches = _batches(wanted, source, names, [name for name, _ in unread.values()], warn)
            batches = (rows.filter(~deleted_among(rows, wanted, deleted)) for rows in batches)
            found = _spilled(wanted, batches, dict(unread.values()), scratch)
        return cls(
            found, settled, earlier, export_of(source.label).start if wanted.cursor else None
        )


def is_older(file: SourceFile, others: Collection[SourceFile], sign: int = 1) -> bool:
    """Whether its events are, on the whole, from before all the others'. With -1: from after."""
    return all(sign * (each.middle - file.middle) >= file.spread / 4 for each in others)


def is_read_alike(wanted: Input, before: PinnedInput, deleted: Deleted) -> bool:
    old = before.input
    claims_more = wanted.covers != old.covers and wanted.covers in ("all", "period")
    is_same = (wanted.csv, wanted.event_id, deleted.n_undone) == (
        old.csv,
        old.event_id,
        before.n_undone,
    )
    is_same &= wanted.keeps_repeats or not old.keeps_repeats
    return is_same and not claims_more and set(wanted.columns) <= {*old.columns, *before.columns}


def _batches(
    wanted: Input, source: Source, names: list[str], files: list[int], warn: Warn
) -> Iterator[pl.DataFrame]:
    """Yield the rows in the layout of a segment, without those that have no key or no time."""
    read = list(filter(None, (*wanted.key, wanted.time, wanted.event_id, wanted.cursor, *names)))
    parts = source.parts if len(files) > 1 else []
    sizes = [sum(parquet.read_metadata(part).num_rows for part in own) for own in parts]
    ends, n_done, n_timeless, n_keyless = np.cumsum(sizes[:-1]), 0, 0, 0
    size = min(_BATCH_CELLS // len(read), segments.PART_ROWS)
    for batch in counted(source.batches(read, size), -(-source.n_rows // size), "Reading the log"):
        columns, lines = batch.to_dict(), np.arange(n_done, n_done := n_done + len(batch))
        rows = pl.DataFrame({"key": wanted.key_of(columns), **{f".{n}": columns[n] for n in names}})
        if wanted.time:
            rows = rows.with_columns(
                wanted.clock.ticks(columns[wanted.time], wanted.numeric_time),
                file=np.array(files)[ends.searchsorted(lines, "right")],
            )
            n_timeless += rows["at"].null_count()
        n_keyless += rows["key"].null_count()
        if wanted.role == "log":
            _check_filled_down(rows["key"], wanted)
        if wanted.role == "log" and wanted.cursor:
            rows = rows.with_columns(cursor=cursor_values(columns[wanted.cursor]))
        if wanted.event_id:
            rows = rows.with_columns(id=normalised(columns[wanted.event_id]))
        yield rows.filter(KEY.is_not_null() & (AT.is_finite() if wanted.time else True))
    for own, count in (([str(wanted.time)], n_timeless), (wanted.key, n_keyless)):
        if count and wanted.role == "log":
            lacked = " or ".join(map(repr, own))
            warn(f"{source.label}: {count:,} events have no {lacked}, and are left out.")


def _check_filled_down(keys: pl.Series, wanted: Input) -> None:
    """A report or a pivot table names each customer only on the first of their lines."""
    present = keys.drop_nulls()
    if 10 <= len(present) <= 0.7 * len(keys) and keys[0] and present.is_unique().all():
        raise InputError(
            f"{quoted(wanted.key)} is blank in {keys.null_count():,} of {len(keys):,} events, and "
            "no value repeats, as if each stood for the rows below it. Fill it down, or remove the "
            "events that have none."
        )


def _spilled(
    wanted: Input, batches: Iterator[pl.DataFrame], states: dict[int, int], scratch: Path
) -> PinnedInput:
    """Write the batches as segments, and describe the files that they came from."""
    if wanted.role == "side table":
        batches = iter([_unique(wanted, pl.concat(batches))])
    elif wanted.event_id:
        batches = _last_of_each_id(batches, scratch)
    found, times = [], []
    spread = (AT.quantile(0.75) - AT.quantile(0.25)).alias("spread")
    for rows in batches:
        found.append(Segment.of(rows, scratch))
        if wanted.time:
            ends = {"first": AT.min(), "last": AT.max(), "middle": AT.median()}
            times.append(rows.group_by("file").agg(spread, **ends))
    known = {}
    if times:
        ends = {"first": pl.min("first"), "last": pl.max("last")}
        known = (
            pl.concat(times).group_by("file").agg(pl.mean("middle", "spread"), **ends)
        ).rows_by_key("file", named=True, unique=True)
    # A file with no events tells nothing of a period, so it is read again with the next delivery.
    files = [
        SourceFile(name=name, state=state, **known.get(name, {}))
        for name, state in states.items()
        if name in known or not known
    ]
    return PinnedInput(input=wanted, segments=found, files=files)


def _unique(wanted: Input, rows: pl.DataFrame) -> pl.DataFrame:
    """Refuse a side table that could match a row twice. A row's key and time are its id."""
    match = ["key", "at"] if wanted.time else ["key"]
    rows = rows.filter(rows.drop("file", strict=False).hash_rows().is_first_distinct())
    if len(twice := rows.filter(rows.select(match).is_duplicated())):
        examples = (
            " + ".join(filter(None, [*key.split(SEPARATOR), *(shown(t, False) for t in time)]))
            for key, *time in twice.select(match).unique(maintain_order=True).head(4).rows()
        )
        names = " + ".join(map(repr, filter(None, (*wanted.key, wanted.time))))
        raise InputError(
            f"{len(twice):,} rows differ but share their {names}, such as {quoted(examples, 3)}, "
            "so the join would multiply rows."
        )
    return rows.with_columns(id=pl.concat_str(match, separator=SEPARATOR)) if wanted.time else rows


def _last_of_each_id(batches: Iterator[pl.DataFrame], scratch: Path) -> Iterator[pl.DataFrame]:
    paths, hashes = list[Path](), []
    for rows in batches:
        paths.append(segments.write(rows, scratch / f"unsorted-{len(paths)}.parquet"))
        hashes.append(rows["id"].drop_nulls().hash().to_numpy())
    (ordered := np.concatenate(hashes)).sort()
    twice = pl.Series(np.unique(ordered[1:][ordered[1:] == ordered[:-1]]))
    repeated = pl.col("id").hash().is_in(twice.implode())
    later = pl.Series(dtype=pl.String)
    for path in reversed(paths):
        rows, ids = pl.read_parquet(path, glob=False), pl.col("id")
        path.unlink()
        rows = rows.filter(ids.is_null() | (ids.is_last_distinct() & ~ids.is_in(later.implode())))
        later = pl.concat([later, rows.filter(repeated)["id"].drop_nulls()])
        yield rows


def _hashed(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest())
