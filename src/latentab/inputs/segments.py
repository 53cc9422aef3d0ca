"""Segments: the immutable Parquet files that hold an input's rows, each sorted by key.

A segment has some of the columns of ``LAYOUT``, and the source's own with a dot before their names.
"""

import math
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import Field

from latentab.config.fields import Section
from latentab.data.kinds import as_number, as_text, kind_of
from latentab.inputs.key_index import KeyIndex
from latentab.readers.parquet_files import wider

PART_ROWS = 2_000_000
"""About this many rows are held in memory at once."""
_ROW_GROUP = 32_768
EVERY, KEY, AT = pl.lit(True), pl.col("key"), pl.col("at")
LAYOUT: dict[str, tuple[Any, pl.DataType]] = {
    "key": (None, pl.String()),
    "at": (None, pl.Float64()),
    "id": (None, pl.String()),
    "known_at": (0, pl.Float64()),  # when the store first had it, in microseconds since 1970
    "file": (0, pl.Int64()),  # the file of a folder that delivered it
    "cursor": (None, pl.Int64()),  # its value in the cursor column of a table in a database
    "screened": (False, pl.Boolean()),  # it has passed its step's filter and lookups already
    "gone": (False, pl.Boolean()),  # a side table's key that an edition no longer has
}
"""Each column's value where a segment lacks it, and its type."""
Schema = Mapping[str, pl.DataType]


class Segment(Section):
    file: str
    """Its path within a version."""
    n_rows: int
    first: float | None = None
    last: float | None = None
    """Bounds on its times, if they are known."""
    renames: dict[str, str] = {}
    screened: bool = False
    data: Any = Field(default=None, exclude=True)
    """Where its rows are now: a path, or a frame."""

    @classmethod
    def of(cls, rows: pl.DataFrame, scratch: Path | None = None) -> Self:
        """Make a segment in that folder, or else in memory."""
        name, times = f"{uuid.uuid4().hex[:16]}.parquet", rows.get_column("at", default=None)
        # A column with no value can have any type, which must not decide that of later values.
        blank = (pl.lit(None).alias(v.name) for v in rows if len(v) and not v.count())
        data: Any = rows.with_columns(blank).sort("key", *([] if times is None else ["at"]))
        if scratch:
            data = write(data, scratch / name)
        ends = {} if times is None else {"first": times.min(), "last": times.max()}
        return cls(file=f"inputs/{name}", n_rows=len(rows), data=data, **ends)

    @cached_property
    def types(self) -> pl.Schema:
        return scan([self]).collect_schema()

    @property
    def identity(self) -> tuple[str, int]:
        """A purge keeps a file's name, but takes rows out of it."""
        return self.file, self.n_rows

    def with_keys(self) -> tuple[pl.DataFrame, pl.Series]:
        rows = scan([self]).collect().cast({pl.Categorical: pl.String, pl.Enum: pl.String})
        return rows, rows["key"]

    def overlaps(self, first: float, last: float) -> bool:
        return (
            self.first is None or self.last is None or (self.first <= last and first <= self.last)
        )


def write(rows: pl.DataFrame, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.write_parquet(path, compression_level=1, row_group_size=_ROW_GROUP)
    return path


def scan(alike: Sequence[Segment]) -> pl.LazyFrame:
    first, data = alike[0], [segment.data for segment in alike]
    is_file = isinstance(first.data, Path)
    rows = (
        pl.scan_parquet(data, glob=False, hive_partitioning=False) if is_file else pl.concat(data)
    )
    rows = rows.lazy().rename(first.renames)
    return rows.with_columns(screened=True) if first.screened else rows


def scans(segments: Iterable[Segment]) -> list[pl.LazyFrame]:
    """Return one scan for each set of segments that are alike, with every column of the layout."""
    groups = defaultdict[object, list[Segment]](list)
    for each in segments:
        groups[type(each.data), each.screened, *each.renames.items(), *each.types.items()].append(
            each
        )
    return [
        scan(alike).with_columns(
            pl.lit(default, dtype).alias(name)
            for name, (default, dtype) in LAYOUT.items()
            if alike[0].types.get(name, pl.Null) == pl.Null
        )
        for alike in groups.values()
    ]


def common_schema(segments: Iterable[Segment]) -> dict[str, pl.DataType]:
    """Return, for each of the source's columns, a type that holds the values of all deliveries."""
    return wider_types(each.types for each in segments)


def wider_types(schemas: Iterable[Schema]) -> dict[str, pl.DataType]:
    found: dict[str, pl.DataType] = {}
    for name, dtype in (pair for own in schemas for pair in own.items() if pair[0][0] == "."):
        if (known := found.get(name, pl.Null())) == pl.Null or dtype == pl.Null:
            found[name] = dtype if known == pl.Null else known
        elif known != dtype:
            are_numbers = {kind_of(known), kind_of(dtype)} <= {"number", "boolean"}
            found[name] = wider(known, dtype) or (pl.Float64() if are_numbers else pl.String())
    return found


def read(segments: Sequence[Segment], schema: Schema, where: pl.Expr = EVERY) -> pl.DataFrame:
    """Read the columns of ``schema``, in its types. ``where`` may use those of the layout."""
    frames = [pl.DataFrame(schema=schema)]
    for rows in scans(segments):
        own = rows.collect_schema()
        found = rows.filter(where).select(name for name in schema if name in own).collect()
        frames.append(conformed(found, schema))
    return pl.concat(frames)


def read_keys(
    segments: Sequence[Segment], schema: Schema, keys: pl.Series, index: KeyIndex
) -> pl.DataFrame:
    """As ``read``, for a few keys."""
    files = ((s.identity, s.with_keys) for s in segments if isinstance(s.data, Path))
    found = index.find(files, keys)
    for each in (each for each in segments if not isinstance(each.data, Path)):
        found.append(scan([each]).filter(KEY.is_in(keys.implode())).collect())
    frames = [conformed(rows, schema, LAYOUT) for rows in found] or [pl.DataFrame(schema=schema)]
    return pl.concat(frames) if len(frames) > 1 else frames[0]


def conformed(
    rows: pl.DataFrame, schema: Schema, defaults: Mapping[str, tuple[Any, pl.DataType]] = {}
) -> pl.DataFrame:
    def column(name: str, dtype: pl.DataType) -> pl.Series:
        if (values := rows.get_column(name, default=None)) is None or values.dtype == pl.Null:
            default = defaults[name][0] if name in defaults else None
            return pl.Series(name, [default], dtype).new_from_index(0, len(rows))
        if values.dtype == dtype:
            return values
        if dtype == pl.String:
            return as_text(values)
        return as_number(values) if dtype == pl.Float64 else values.cast(dtype)

    return pl.DataFrame([column(*pair) for pair in schema.items()])


def among(values: pl.Series, column: str = "key") -> pl.Expr:
    """The bounds let polars skip most of each segment or, for rising ids, most segments."""
    low, high = (pl.lit(end, pl.String) for end in (values.min(), values.max()))
    return (own := pl.col(column)).is_between(low, high) & own.is_in(values.implode())


def key_ranges(*wanted: tuple[Sequence[Segment], pl.Expr]) -> list[pl.Expr]:
    """Divide the keys so that each range has about ``PART_ROWS`` of these segments' wanted rows."""
    if sum(each.n_rows for segments, _ in wanted for each in segments) <= PART_ROWS:
        return [EVERY]
    step = max(PART_ROWS // 2000, 1)
    sample = pl.concat(
        rows.filter(where).select("key").gather_every(step).collect(engine="streaming")
        for segments, where in wanted
        for rows in scans(segments)
    )["key"].sort()
    n_ranges = max(math.ceil(len(sample) * step / PART_ROWS), 1)
    cuts = sample.gather(np.arange(1, n_ranges) * len(sample) // n_ranges).unique().sort()
    return [
        (EVERY if low is None else KEY.ge(low)) & (EVERY if high is None else KEY.lt(high))
        for low, high in pairwise([None, *cuts, None])
    ]


def unmatched(ours: pl.DataFrame, theirs: pl.DataFrame) -> np.ndarray:
    """Return a mask of our rows that are left when each of theirs has cancelled one equal row."""
    if ours.is_empty() or theirs.is_empty():
        return np.ones(len(ours), bool)
    hashes, others = ours.hash_rows().to_numpy(), np.sort(theirs.hash_rows().to_numpy())
    hashes, mask = hashes[order := np.argsort(hashes)], np.empty(len(ours), bool)
    n_before = np.arange(len(hashes)) - hashes.searchsorted(hashes)
    mask[order] = n_before >= others.searchsorted(hashes, "right") - others.searchsorted(hashes)
    return mask
