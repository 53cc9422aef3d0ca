"""What the engines that are reached through an ADBC driver have in common."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from adbc_driver_manager import Error
from pyarrow import parquet

from latentab.databases.base import BATCH_ROWS, Database


class Adbc(Database):
    Error = Error

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def export(self, select: str, path: Path) -> None:
        with self.connection.cursor() as cursor:
            cursor.execute(select)
            batches = cursor.fetch_record_batch()
            with parquet.ParquetWriter(path, batches.schema, compression="lz4") as writer:
                for batch in batches:
                    writer.write_batch(batch)

    def ingest(self, table: str, rows: pl.LazyFrame, **options: Any) -> None:
        schema = rows.head(0).collect().to_arrow().schema

        def batches() -> Iterator[pa.RecordBatch]:
            for frame in rows.collect_batches(chunk_size=BATCH_ROWS, lazy=True):
                yield from frame.to_arrow().to_batches()

        with self.connection.cursor() as cursor:
            cursor.adbc_ingest(
                table, pa.RecordBatchReader.from_batches(schema, batches()), **options
            )
