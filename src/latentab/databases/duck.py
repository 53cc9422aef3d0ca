"""A DuckDB file."""

from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from latentab.base.errors import InputError
from latentab.databases.base import OUR_COLUMN, OURS, Database, Name, check_distinct

_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "memory_limit": "1GB"}
# Parquet would get a UUID's bytes, and a rounded float for a sum of whole numbers.
_READABLE = {"UUID": "{}::VARCHAR", "INTERVAL": "epoch({})"}
_READABLE |= dict.fromkeys(("HUGEINT", "UHUGEINT"), "{}::DECIMAL(38, 0)")
_HERE = "database_name = current_database() AND NOT internal"


class Duck(Database):
    Error = duckdb.Error

    def connect(self) -> None:
        self.connection = duckdb.connect(str(self.place.file), not self.writes, _SETTINGS)
        self.run("SET TimeZone = 'UTC'")
        self.run("BEGIN")

    def tables(self) -> list[tuple[Name, bool]]:
        found = self.run(
            f"SELECT schema_name, table_name FROM duckdb_tables() WHERE {_HERE} "
            f"UNION ALL SELECT schema_name, view_name FROM duckdb_views() WHERE {_HERE}"
        )
        return [(name, name[0] == "main") for name in found]

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        return super().run(self._alone(sql))

    def export(self, select: str, path: Path) -> None:
        rows = self.connection.sql(self._alone(select))
        check_distinct(rows.columns)
        columns = (
            f"{_READABLE.get(str(kind), '{}').format(name)} AS {name}"
            for name, kind in zip(map(self.quoted, rows.columns), rows.types, strict=True)
        )
        rows.project(", ".join(columns)).write_parquet(str(path), compression="lz4")

    def is_ours(self, name: Name) -> bool:
        ours = (
            f"SELECT schema_name, table_name FROM duckdb_tables() WHERE contains(comment, '{OURS}')"
        )
        return name in self.run(ours)

    def replace_rows(self, name: Name, exists: bool, rows: pl.LazyFrame) -> None:
        self.connection.register("latentab_rows", rows)
        table, new = self.quoted(*name), [own[:2] for own in self.run("DESCRIBE latentab_rows")]
        ours = self.connection.execute(
            f"SELECT column_name, data_type FROM duckdb_columns() WHERE {_HERE} "
            "AND schema_name = ? AND table_name = ? AND comment = ? ORDER BY column_index",
            [*("main", *name)[-2:], OUR_COLUMN],
        ).fetchall()
        if ours != new:  # else it keeps its indexes
            self.run(f"CREATE OR REPLACE TABLE {table} AS FROM latentab_rows LIMIT 0")
            self.run(f"COMMENT ON TABLE {table} IS '{OURS}'")
            for column, _ in new:
                self.run(f"COMMENT ON COLUMN {table}.{self.quoted(column)} IS '{OUR_COLUMN}'")
        self.run(f"DELETE FROM {table}")
        self.run(f"INSERT INTO {table} BY NAME FROM latentab_rows")

    def _alone(self, sql: str) -> str:
        """DuckDB would run every statement, and a second one could write files."""
        if len(self.connection.extract_statements(sql)) > 1:
            raise InputError("a query must be one SELECT statement.")
        return sql
