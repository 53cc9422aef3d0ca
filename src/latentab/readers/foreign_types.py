"""Converting, with pyarrow, the Parquet files and types that polars misreads or cannot read."""

import io
import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import parquet

from latentab.data.zones import zone_of_offsets

_Convert = Callable[[pa.Array], pa.Array]
_DAY_MS, _MAX_DIGITS = 86_400_000, 38
_SMALL_FILE = 2_000_000
_POLARS_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


class Footer:
    """The schema of one Parquet file, as pyarrow reads it from the file's footer."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._schemas: tuple[parquet.ParquetSchema, pa.Schema] | None = None
        try:
            with parquet.ParquetFile(path) as file:
                self._schemas = file.schema, file.schema_arrow.remove_metadata()
                self._metadata = file.metadata
        except PermissionError:
            raise
        except (pa.ArrowException, OSError):
            # Leave the file to polars. It can read the 128-bit integers that pyarrow rejects, and
            # it gives the error message if the file is really damaged.
            pass

    def is_like(self, other: "Footer") -> bool:
        """Whether both files have the same schema."""
        if not (self._schemas and other._schemas):
            return False
        (physical, logical), (their_physical, their_logical) = self._schemas, other._schemas
        return bool(physical.equals(their_physical) and logical.equals(their_logical, True))

    def suits_polars(self) -> bool:
        """Whether polars reads the file as pyarrow does. Of a large one, it tries the first row."""
        if not self._schemas or (self._metadata.created_by or "").startswith("Polars"):
            return True
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        n_rows = sum(group.num_rows for group in groups)
        n_tried = n_rows if self.path.stat().st_size < _SMALL_FILE else min(n_rows, 1)
        try:
            rows = pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
            return (
                n_rows == self._metadata.num_rows and len(rows.head(n_tried).collect()) == n_tried
            )
        except _POLARS_FAILURES:
            return False

    def unusable_columns(self, converted: Collection[str]) -> list[str]:
        """Return the columns that polars cannot read even from a file that pyarrow has written."""
        unusable = []
        for field in self._schemas[1] if self._schemas else ():
            try:
                parquet.write_table(pa.schema([field]).empty_table(), written := io.BytesIO())
                pl.read_parquet(written.getvalue())
            except (pa.ArrowException, *_POLARS_FAILURES):
                unusable += [field.name] * (field.name not in converted)
        return unusable

    def int96_columns(self) -> list[str]:
        """Return the columns of Spark's INT96 timestamps.

        They can reach the year 9999, so they overflow if read as nanoseconds.
        """
        columns = self._schemas[0] if self._schemas else ()
        return [column.path for column in columns if column.physical_type == "INT96"]

    def conversions(self) -> dict[str, tuple[_Convert, str]]:
        """For each column that needs converting, return the function and a warning for the user."""
        found: dict[str, tuple[_Convert, str]] = {}
        if not self._schemas:
            return found
        intervals = {c.path for c in self._schemas[0] if str(c.logical_type) == "Interval"}
        for field in self._schemas[1]:
            if field.name in intervals:
                found[field.name] = _duration, "intervals become durations, at 30 days a month"
            elif re.fullmatch(r"[-+]\d\d:?(?!00)\d\d", getattr(field.type, "tz", None) or ""):
                zone = zone_of_offsets(
                    [pl.Series([f"2024-0{n}-01 00:00{field.type.tz}" for n in "17"])]
                )
                note = f"times at the offset {field.type.tz} are put in {zone}"
                found[field.name] = partial(_in_zone, zone=zone), note
            elif getattr(field.type, "precision", 0) > _MAX_DIGITS:
                found[field.name] = _floats, f"decimals of over {_MAX_DIGITS} digits become floats"
        return found


def convert_file(
    path: Path, copy: Path, conversions: dict[str, tuple[_Convert, str]], left_out: Collection[str]
) -> None:
    """Write a copy of a Parquet file with the conversions applied, one batch at a time."""

    def converted(batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = batch.drop_columns(list(left_out))
        names = batch.schema.names
        columns = zip(names, batch.columns, strict=True)
        return pa.record_batch(
            [conversions[n][0](values) if n in conversions else values for n, values in columns],
            names,
        )

    copy.parent.mkdir(parents=True, exist_ok=True)
    with parquet.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
        schema = converted(pa.RecordBatch.from_pylist([], file.schema_arrow)).schema
        with parquet.ParquetWriter(copy, schema, compression="lz4") as writer:
            # A row group at a time, since the file's own count of rows may be wrong.
            for group in range(file.num_row_groups):
                for batch in file.read_row_group(group).to_batches():
                    writer.write_batch(converted(batch))


def _duration(intervals: pa.Array) -> pa.Array:
    """Convert Parquet intervals, which are 32-bit counts of months, days and milliseconds."""
    counts = np.frombuffer(b"".join(intervals.fill_null(bytes(12)).to_pylist()), "<u4")
    milliseconds = counts.reshape(-1, 3).astype(np.int64) @ [30 * _DAY_MS, _DAY_MS, 1]
    missing = intervals.is_null().to_numpy(zero_copy_only=False)
    return pa.array(milliseconds, pa.duration("ms"), mask=missing)


def _in_zone(times: pa.Array, zone: str) -> pa.Array:
    return times.cast(pa.timestamp(times.type.unit, zone))


def _floats(decimals: pa.Array) -> pa.Array:
    return decimals.cast(pa.float64())


def unwritable(schema: pa.Schema) -> list[str]:
    """Name the columns whose types Parquet lacks."""
    names = []
    for field in schema:
        try:
            parquet.ParquetWriter(io.BytesIO(), pa.schema([field])).close()
        except pa.ArrowException:
            names.append(field.name)
    return names
