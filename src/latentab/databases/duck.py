"""A DuckDB file."""

from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from latentab.base.errors import InputError
from latentab.databases.base import OURS, Database, Name, check_distinct

_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "memory_limit": "1GB"}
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
            f"{name}::VARCHAR AS {name}" if str(kind) == "UUID" else name
            for name, kind in zip(map(self.quoted, rows.columns), rows.types, strict=True)
        )
        rows.project(", ".join(columns)).write_parquet(str(path), compression="lz4")

    def is_ours(self, name: Name) -> bool:
        ours = f"SELECT schema_name, table_name FROM duckdb_tables() WHERE comment = '{OURS}'"
        return name in self.run(ours)

    def replace_rows(self, name: Name, exists: bool, rows: pl.LazyFrame) -> None:
        self.connection.register("latentab_rows", rows)
        self.run(f"CREATE OR REPLACE TABLE {self.quoted(*name)} AS FROM latentab_rows")
        self.run(f"COMMENT ON TABLE {self.quoted(*name)} IS '{OURS}'")

    def _alone(self, sql: str) -> str:
        """DuckDB would run every statement, and a second one could write files."""
        if len(self.connection.extract_statements(sql)) > 1:
            raise InputError("a query must be one SELECT statement.")
        return sql
