"""Merging a delivery into a pinned log, or into a side table that has a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from latentab.config.derive import Covers
from latentab.inputs import segments
from latentab.inputs.delivery import Delivery, is_older
from latentab.inputs.description import shown
from latentab.inputs.extent import extent_of
from latentab.inputs.period import Period, UnclearError, covered, repeated_times
from latentab.inputs.pinned import ALWAYS, PinnedInput
from latentab.inputs.segments import AT, EVERY, LAYOUT, Segment, unmatched

_FILE, _ID, _WHEN = pl.col("file"), pl.col("id"), ["key", "at"]


def merged(
    before: PinnedInput, delivery: Delivery, now: float, scratch: Path, afresh: bool
) -> PinnedInput:
    """With ``afresh``, a source is the whole history unless it carries on from ``before``."""
    files, covers = [*delivery.rows.files, *delivery.settled], delivery.rows.input.covers
    if delivery.start is not None:
        return _merged(before, delivery, now, scratch, "new")
    if before.extent.first is None:
        before = before.but(extent=extent_of(before, before, delivery.rows.input))
    if (oldest := before.extent.first) is None or covers == "all":
        return _merged(before, delivery, now, scratch, "all")
    if not afresh or covers != "auto":
        return _merged(before, delivery, now, scratch, covers)
    if min(file.first for file in files) > oldest or not delivery.rows.n_rows:
        with suppress(UnclearError):
            return _merged(before, delivery, now, scratch, covers)
    return _merged(before, delivery, now, scratch, "all")


def _merged(
    before: PinnedInput, delivery: Delivery, now: float, scratch: Path, covers: Covers
) -> PinnedInput:
    given, settled = delivery.rows, delivery.settled
    held = [file.name for file in settled] + before.adopted * any(f.adopts for f in settled)
    where = ~_FILE.is_in(held) if held else EVERY
    by_cursor = delivery.start is not None and given.input.role == "log"
    repeated = np.zeros(0) if covers == "all" or by_cursor else repeated_times(before, given, where)
    period = Period(*ALWAYS) if covers == "all" else None
    if covers == "period" and (given.n_rows or settled):
        files = [*given.files, *settled]
        period = Period(min(file.first for file in files), max(file.last for file in files))
    if covers == "auto" and given.n_rows:
        period = covered(before, delivery, where, repeated)
    merge = _Merge(before, delivery, covers, period, now, scratch)
    for old, new in merge.compared(where, repeated):
        merge.take(old, new)
    merge.replace_by_id()
    after = before.revised(merge.added, merge.removed)
    files = [
        f.model_copy(update={"adopts": True}) if f.name in merge.adopters else f
        for f in given.files
    ]
    adopted = sorted({*merge.adopted, *before.adopted * any(f.adopts for f in settled)})
    return after.but(
        files=[*settled, *files],
        adopted=adopted,
        extent=extent_of(after, before, given.input),
        origin=now if covers == "all" else before.origin,
    )


@dataclass
class _Merge:
    before: PinnedInput
    delivery: Delivery
    covers: Covers
    period: Period | None
    now: float
    scratch: Path
    added: list[Segment] = field(default_factory=list)
    removed: list[Segment] = field(default_factory=list)
    adopters: set[int] = field(default_factory=set)
    adopted: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.wanted, given = self.delivery.rows.input, self.delivery.rows
        self.values = ["key", "at", "id", "screened", "cursor", *given.types]
        self.schema = {name: dtype for name, (_, dtype) in LAYOUT.items() if name != "gone"}
        self.schema |= segments.common_schema([*self.before.segments, *given.segments])
        self.withdrawn, self.in_doubt = self._by_files()
        if self.delivery.start is not None:  # it has every event from there on
            self.withdrawn = pl.col("cursor").ge(self.delivery.start).fill_null(False)

    def compared(
        self, where: pl.Expr, repeated: np.ndarray
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield the pinned events that the delivery could replace, beside its own, by key."""
        start, end = (self.period.start, self.period.end) if self.period else ALWAYS[::-1]
        strays = np.unique(repeated[(repeated < start) | (repeated > end)])
        where &= AT.is_between(start, end) | AT.is_in(strays) | self.withdrawn | self.in_doubt
        times = [*strays[:1], *strays[-1:], *([start, end] if self.period else [])]
        times += [
            t
            for file in self.delivery.earlier * bool(self.delivery.settled)
            for t in (file.first, file.last)
        ]
        span, given = (min(times), max(times)) if times else ALWAYS[::-1], self.delivery.rows
        span = span if self.delivery.start is None else ALWAYS
        for keys in segments.key_ranges(self.before.wanted(where, span), given.wanted()):
            old, new = self.before.read(None, keys & where, span), given.read(None, keys)
            yield segments.conformed(old, self.schema), segments.conformed(new, self.schema)

    def take(self, old: pl.DataFrame, new: pl.DataFrame) -> None:
        lacking, fresh = (
            unmatched(a[self.values], b[self.values]) for a, b in ((old, new), (new, old))
        )
        kept, repeats = (rows.filter(~own) for rows, own in ((old, lacking), (new, fresh)))
        with_file = [*self.values, "file"]
        self.adopted |= {
            *kept["file"].filter(unmatched(kept[with_file], repeats[with_file])).unique()
        }
        self.adopters |= {
            *repeats["file"].filter(unmatched(repeats[with_file], kept[with_file])).unique()
        }
        gone, added = self._replaced(old.filter(lacking), new, new.filter(fresh)), new.filter(fresh)
        if len(gone):
            self.removed.append(Segment.of(gone, self.scratch))
        if len(added):
            self.added.append(self._stamped(added, gone, _WHEN))

    def replace_by_id(self) -> None:
        """An event is replaced by a later one with its id, whatever its key, time and file."""
        if not (self.before.segments and (self.wanted.event_id or self.wanted.role != "log")):
            return
        for position, segment in enumerate(self.added):
            new = segments.read([segment], self.schema)
            if (ids := new["id"].drop_nulls()).is_empty():
                continue
            where = segments.among(ids, "id")
            if len(old := self.before.revised([], self.removed).read(None, where)):
                self.removed.append(Segment.of(old, self.scratch))
                self.added[position] = self._stamped(new, old, ["id"])

    def _replaced(
        self, lacking: pl.DataFrame, new: pl.DataFrame, added: pl.DataFrame
    ) -> pl.DataFrame:
        """Return those of the pinned events that the delivery lacks which are to be removed."""
        if lacking.is_empty():
            return lacking
        is_covered = (self.period.holds() if self.period else pl.lit(False)) | self.withdrawn
        if self.wanted.role != "log" and self.covers == "auto" and new["key"].is_unique().all():
            # A table with a row for each key, and the date of its last change, forgets the earlier.
            dates = lacking["key"].replace_strict(
                new["key"], new["at"], default=None, return_dtype=pl.Float64
            )
            is_covered &= ~(dates > AT).fill_null(False)
        gone, rest = lacking.filter(is_covered), lacking.filter(~is_covered)
        # Without an id, an event is known by its key and time, and by the columns that it has.
        known = [n for n in self.values[5:] if all(n in s.types for s in self.before.segments)]
        is_same = (
            ~unmatched(rest[[*_WHEN, *known]], added[[*_WHEN, *known]])
            & rest["id"].is_null().to_numpy()
        )
        added = added.filter(
            unmatched(added[[*_WHEN, *known]], rest.filter(is_same)[[*_WHEN, *known]])
        )
        gone, rest = pl.concat([gone, rest.filter(is_same)]), rest.filter(~is_same)
        if self.covers != "auto":
            return gone
        if len(rest.filter(self.in_doubt)):
            raise UnclearError(self.wanted, "has a new file, and no longer the one before it")
        rivals = rest.filter(_ID.is_null()).join(added.group_by(_WHEN).len("n_new"), on=_WHEN)
        at_an_end = AT.is_in([self.period.start, self.period.end]) if self.period else pl.lit(False)
        if len(unclear := rivals.filter(~at_an_end)):
            when = shown(unclear["at"][0], self.wanted.numeric_time)
            raise UnclearError(
                self.wanted,
                f"has other values than the store for {len(unclear):,} events outside the period "
                f"that it covers, such as one of {unclear['key'][0]!r} at {when}",
            )
        return pl.concat(
            [gone, rivals.filter(pl.len().over(_WHEN) <= pl.col("n_new")).drop("n_new")]
        )

    def _by_files(self) -> tuple[pl.Expr, pl.Expr]:
        """Return which pinned events a folder has withdrawn unless it repeats them, and which it
        may have. A file that is gone from the old end of a folder has only expired."""
        settled, read = self.delivery.settled, {file.name for file in self.delivery.rows.files}
        withdrawn = in_doubt = pl.lit(False)
        for file in self.delivery.earlier if settled and self.covers == "auto" else ():
            own = _FILE.eq(file.name) & AT.is_between(file.first, file.last)
            if file.name in read:
                sides = ((is_older(file, [other], sign) for other in settled) for sign in (1, -1))
                withdrawn |= own & all(map(any, sides))
            elif is_older(file, settled):
                continue
            elif read and is_older(file, settled, -1):
                in_doubt |= own
            else:
                withdrawn |= own
        return withdrawn, in_doubt

    def _stamped(self, added: pl.DataFrame, replaced: pl.DataFrame, by: list[str]) -> Segment:
        """A corrected event has been known for as long as the one that it replaces."""
        earlier = replaced.group_by(by).agg(since=pl.min("known_at"))
        own = pl.col("known_at") if by == ["id"] else self.now
        rows = added.join(earlier, on=by, how="left").with_columns(
            known_at=pl.coalesce("since", own)
        )
        absent = [name for name in self.schema if name[0] == "." and name not in self.values]
        return Segment.of(rows.drop("since", "screened", *absent), self.scratch)
