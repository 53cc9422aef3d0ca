"""Snowflake and BigQuery, through their ADBC drivers. Neither has been run against its service."""

from importlib import import_module
from typing import Any, ClassVar
from urllib.parse import urlsplit
from uuid import uuid4

import polars as pl

from latentab.base.errors import InputError, require_extra
from latentab.databases.adbc import Adbc
from latentab.databases.base import OURS, Name
from latentab.places.database import connection_url


class _Warehouse(Adbc):
    """The URL names one schema. A table is replaced by one statement, which is atomic in both."""

    TABLES: ClassVar[str]
    COMMENTED: ClassVar[str]
    COMMENT: ClassVar[str]

    def driver(self) -> Any:
        extra = self.place.scheme
        require_extra(f"adbc_driver_{extra}", extra, f"a {extra}:// URL")
        return import_module(f"adbc_driver_{extra}.dbapi")

    def is_passing(self, error: Exception) -> bool:
        return getattr(getattr(error, "status_code", None), "name", "IO") in ("IO", "TIMEOUT")

    def tables(self) -> list[tuple[Name, bool]]:
        return [(name, True) for name in self.run(self.TABLES)]

    def is_ours(self, name: Name) -> bool:
        return name in self.run(self.COMMENTED)

    def replace_rows(self, name: Name, exists: bool, rows: pl.LazyFrame) -> None:
        self.ingest(staged := f"latentab_{uuid4().hex}", rows)
        try:
            select = f"SELECT * FROM {self.quoted(staged)}"
            self.run(f"CREATE OR REPLACE TABLE {self.quoted(*name)} {self.COMMENT} AS {select}")
        finally:
            self.run(f"DROP TABLE {self.quoted(staged)}")

    def commit(self) -> None:
        """Each statement has committed itself."""


class Snowflake(_Warehouse):
    TABLES = (
        "SELECT table_name FROM information_schema.tables WHERE table_schema = current_schema()"
    )
    COMMENTED = f"{TABLES} AND comment = '{OURS}'"
    COMMENT = f"COMMENT = '{OURS}' COPY GRANTS"

    def connect(self) -> None:
        url = connection_url(self.place.database).partition("://")[2]
        # Without this, whole numbers such as keys would arrive as decimals.
        options = {"adbc.snowflake.sql.client_option.use_high_precision": "false"}
        try:
            self.connection = self.driver().connect(url, options, autocommit=True)
        except self.Error as error:  # its message may quote the URL
            raise InputError(f"the login failed ({error.status_code.name}).") from None
        self.run("ALTER SESSION SET TIMEZONE = 'UTC'")


class BigQuery(_Warehouse):
    TABLES = "SELECT table_name FROM INFORMATION_SCHEMA.TABLES"
    COMMENTED = (
        "SELECT table_name FROM INFORMATION_SCHEMA.TABLE_OPTIONS "
        f"WHERE option_name = 'description' AND STRPOS(option_value, '{OURS}') > 0"
    )
    COMMENT = f"OPTIONS (description = '{OURS}')"

    def connect(self) -> None:
        url = urlsplit(self.place.database)
        options = {
            f"adbc.bigquery.sql.{key}_id": value
            for key, value in (("project", url.netloc), ("dataset", url.path.strip("/")))
        }
        self.connection = self.driver().connect(options, autocommit=True)

    def quoted(self, *parts: str) -> str:
        return ".".join("`" + p.replace("\\", "\\\\").replace("`", "\\`") + "`" for p in parts)
