"""``PinnedInput``: one log or side table as a version holds it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any, Literal, Self

import polars as pl
from pydantic import Field

from latentab.config.fields import Section
from latentab.data.keys import Fold
from latentab.databases.cursors import Mark
from latentab.feature_store.deleted import Deleted
from latentab.inputs import segments as stored
from latentab.inputs.description import Input, folded_key, key_part
from latentab.inputs.key_index import FEW_KEYS
from latentab.inputs.segments import AT, EVERY, LAYOUT, Segment

ALWAYS = (-math.inf, math.inf)
LISTS = ("segments", "removed", "stored_rows")
# So many small segments are merged, or frequent deliveries would pile them up.
_MAX_SMALL = 32


class Extent(Section):
    """When a log's events happened, in ticks. The times are None if there are no events."""

    first: float | None = None
    last: float | None = None
    """Where the log ends. A few stray events long after the others do not count."""
    pause: float = 1
    """The longest time with no event, in the later half of the log."""
    measured: float | None = None
    """The last event's time when ``pause`` was measured on the whole log."""
    usual_pause: float = 0
    """Nine in ten pauses are no longer than this."""
    n_to_resume: int = 2
    """After an unusually long pause, so many events show that the log has started again."""
    dates: Literal["all", "some", "none"] = "none"
    """Which events have only a date."""
    plain_keys: bool = False
    """Whether every key is a whole number in its usual spelling."""


class SourceFile(Section):
    """One file of the source, as it was when it was read. Its name and state are hashes."""

    name: int
    state: int
    first: float = 0
    last: float = 0
    middle: float = 0
    spread: float = 0
    """Its times' median and interquartile range."""
    adopts: bool = False
    """Whether it has events that another file delivered first."""


class PinnedInput(Section):
    input: Input
    segments: list[Segment] = []
    removed: list[Segment] = []
    """Each of their rows cancels one equal row of ``segments``."""
    stored_rows: list[Segment] = []
    """For a side table that keeps editions, the edition that each earlier stored row belongs to."""
    changed: list[str] = []
    """The segments that the last delivery added. Their keys are those that it changed."""
    extent: Extent = Extent()
    files: list[SourceFile] = []
    adopted: list[int] = []
    """The names of the files whose events other files hold now."""
    mark: Mark | None = None
    """For a table in a database, where the next read can start."""
    read_at: float = 0
    n_undone: int = 0
    """How often ``delete --undo`` had been run by then."""
    origin: float = 0
    """When a source was last taken as the whole history."""
    index: Any = Field(default=None, exclude=True)
    """The ``KeyIndex`` through which a served model reads it."""

    @classmethod
    def empty(cls, described: Input | None = None) -> Self:
        return cls(input=described or Input(role="rows", name=""))

    def but(self, **changes: Any) -> Self:
        """Return a copy with other values, and without what was computed from the old ones."""
        return self.model_construct(
            **{n: getattr(self, n) for n in type(self).model_fields} | changes
        )

    def with_lists(self, change: Callable[[list[Segment]], list[Segment]]) -> Self:
        return self.but(**{name: change(getattr(self, name)) for name in LISTS})

    @property
    def all_segments(self) -> list[Segment]:
        return [*self.segments, *self.removed, *self.stored_rows]

    @cached_property
    def types(self) -> dict[str, pl.DataType]:
        """The source's columns, each with a dot before its name."""
        return stored.common_schema(self.segments)

    @property
    def columns(self) -> list[str]:
        return [name[1:] for name in self.types]

    @property
    def n_rows(self) -> int:
        return sum(s.n_rows for s in self.segments) - sum(s.n_rows for s in self.removed)

    def read(
        self,
        columns: Iterable[str] | None = None,
        where: pl.Expr = EVERY,
        between: tuple[float, float] = ALWAYS,
        keys: pl.Series | None = None,
    ) -> pl.DataFrame:
        """Read rows in no order. A column of the source that was never delivered is null."""
        types = {name: dtype for name, (_, dtype) in LAYOUT.items()} | self.types
        schema = {name: types.get(name, pl.Null()) for name in columns or types}
        is_few = keys is not None and len(keys) <= FEW_KEYS and where is EVERY and between == ALWAYS
        if keys is not None and self.index and is_few:
            rows = stored.read_keys(self.segments, schema, keys, self.index)
            if not self.removed:
                return rows
            gone = stored.read_keys(self.removed, schema, keys, self.index)
        else:
            kept, where = self.wanted(
                where if keys is None else where & stored.among(keys), between
            )
            rows = stored.read(kept, schema, where)
            gone = stored.read([s for s in self.removed if s.overlaps(*between)], schema, where)
        return rows.filter(stored.unmatched(rows, gone)) if len(gone) else rows

    def wanted(
        self, where: pl.Expr = EVERY, between: tuple[float, float] = ALWAYS
    ) -> tuple[list[Segment], pl.Expr]:
        """Return the segments that a ``read`` would open, and its filter."""
        where = where if between == ALWAYS else where & AT.is_between(*between)
        return [each for each in self.segments if each.overlaps(*between)], where

    def parts(
        self,
        columns: Sequence[str] | None = None,
        where: pl.Expr = EVERY,
        between: tuple[float, float] = ALWAYS,
    ) -> Iterator[pl.DataFrame]:
        """As ``read``, in parts that fit in memory. Each has all the rows of its keys."""
        for keys in stored.key_ranges(self.wanted(where, between)):
            yield self.read(columns, keys & where, between)

    @cached_property
    def known_keys(self) -> pl.Series:
        """Every key that it has had."""
        if original := vars(self).get("original"):
            return original.known_keys
        found = (rows.select("key").unique().collect() for rows in stored.scans(self.segments))
        return pl.concat([pl.DataFrame(schema={"key": pl.String}), *found])["key"].unique().sort()

    def known_near(self, keys: pl.Series) -> pl.Series:
        """Return ``known_keys``, or just these if the index shows that all of them are known."""
        keys = keys.drop_nulls().unique()
        is_few = self.index and len(keys) <= FEW_KEYS
        has_all = is_few and self.read(["key"], keys=keys)["key"].n_unique() == len(keys)
        return keys if has_all else self.known_keys

    def spellings(self, folds: Sequence[Sequence[Fold]]) -> pl.DataFrame:
        """Return each ``key`` that is not in its folded form, with that as its ``meaning``."""
        if (name := repr(folds)) not in self.memo:
            is_plain = self.extent.plain_keys or not folds
            keys = pl.Series("key", [], pl.String) if is_plain else self.known_keys
            both = keys.to_frame().with_columns(meaning=folded_key(keys, folds))
            self.memo[name] = both.filter(pl.col("meaning") != stored.KEY)
        return self.memo[name]

    @cached_property
    def memo(self) -> dict[object, pl.DataFrame]:
        """For what takes long to compute from its rows."""
        return {}

    @cached_property
    def editions(self) -> pl.Series:
        """The distinct times at which its rows became known, in order."""
        return (
            pl.concat(rows["known_at"].unique() for rows in self.parts(["known_at"]))
            .unique()
            .sort()
        )

    def revised(self, added: Sequence[Segment], removed: Sequence[Segment] = ()) -> Self:
        if not (added or removed):
            return self
        return self.but(
            segments=[*self.segments, *added],
            removed=[*self.removed, *removed],
            changed=[each.file for each in (*added, *removed)],
        )

    def amended(self, added: pl.DataFrame, removed: pl.DataFrame) -> Self:
        """As ``revised``, for one request. What took long to work out from all the rows is kept."""
        new, gone = ([Segment.of(rows)] if len(rows) else [] for rows in (added, removed))
        if (after := self.revised(new, gone)) is not self:
            types = stored.wider_types([self.types, *(each.types for each in new)])
            parts = [self, *(self.but(segments=own, removed=[]) for own in (new, gone))]
            for each in (after, *parts[1:]):
                vars(each).update(memo=self.memo, types=types, original=self)
            vars(after)["amends"] = parts
        return after

    @cached_property
    def amends(self) -> "list[PinnedInput] | None":
        """After ``amended``: the input as it was, the added rows, and the removed ones."""
        return None

    def replacing(self, old: pl.DataFrame, new: pl.DataFrame) -> Self:
        """Take out the rows ``old``, which it must have, and add ``new``."""
        old = stored.conformed(old, new.schema)
        rows = (a.filter(stored.unmatched(a, b)) for a, b in ((new, old), (old, new)))
        return self.revised(*([Segment.of(own)] if len(own) else [] for own in rows))

    def differences(self, before: "PinnedInput") -> list[Segment]:
        """Return the segments that only one of the two has."""
        ours, theirs = ({s.file: s for s in (*p.segments, *p.removed)} for p in (self, before))
        return [own for file, own in (ours | theirs).items() if (file in ours) != (file in theirs)]

    def changes(self, before: "PinnedInput") -> pl.DataFrame:
        """Return each ``key`` whose rows may differ, with the earliest time ``at`` that does."""
        found = [
            rows.group_by("key").agg(AT.min()).collect(engine="streaming")
            for rows in stored.scans(self.differences(before))
        ]
        none = pl.DataFrame(schema={"key": pl.String, "at": pl.Float64})
        return pl.concat([none, *found]).group_by("key").agg(AT.min().fill_null(-math.inf))

    def of_deleted(self, segment: Segment, deleted: Deleted) -> pl.Series:
        """Return a mask of a segment's rows that name a deleted entity."""
        own, (rows,) = self.input, stored.scans([segment])
        if own.row_id and any(segment is each for each in self.stored_rows):
            own = own.model_copy(update={"row_keys": [own.row_id]})
        named = (f".{name}" for name in deleted.hashes if f".{name}" in segment.types)
        return deleted_among(rows.select("key", "id", *named).collect(), own, deleted)

    def without(self, deleted: Deleted, scratch: Path) -> Self:
        def kept(segment: Segment) -> Segment:
            if not (theirs := self.of_deleted(segment, deleted)).any():
                return segment
            return Segment.of(stored.scan([segment]).collect().filter(~theirs), scratch)

        return self.with_lists(lambda segments: list(map(kept, segments)))

    def compacted(self, scratch: Path) -> Self:
        """Merge small segments if they have piled up, and all if a quarter is cancelled."""
        if 4 * self.n_rows < 3 * sum(each.n_rows for each in self.segments):
            whole = [Segment.of(rows, scratch) for rows in self.parts()]
            return self.but(segments=whole, removed=[], changed=[each.file for each in whole])

        def merged(segments: list[Segment]) -> list[Segment]:
            small = [s for s in segments if s.n_rows <= stored.PART_ROWS / 4]
            if len(small := [s for s in small if s.file not in self.changed]) < _MAX_SMALL:
                return segments
            limit = 8 * median(each.n_rows for each in small)  # so that few are merged again
            chosen = {each.file: each for each in small if each.n_rows <= limit}
            parts = self.but(segments=list(chosen.values()), removed=[]).parts()
            kept = [each for each in segments if each.file not in chosen]
            return [*kept, *(Segment.of(rows, scratch) for rows in parts)]

        return self.with_lists(merged)


def deleted_among(rows: pl.DataFrame, described: Input, deleted: Deleted) -> pl.Series:
    """Return a mask of the rows that name a deleted entity, in their key or in a column."""
    mask, keys = pl.repeat(False, len(rows), eager=True), described.row_keys
    for name in (name for name, hashes in deleted.hashes.items() if hashes):
        places = [rows.get_column(f".{name}", default=None)]
        places += [rows["id"]] if described.role == "rows" and name == described.row_id else []
        for values in (values for values in places if values is not None):
            mask |= deleted.among(name, values)
        if name in keys:
            own = key_part(rows["key"], position := keys.index(name), len(keys))
            mask |= deleted.among(name, own, described.folds[position] if described.folds else ())
    return mask
