"""A real Postgres on loopback, and one way to fill a table in any of the three engines."""

import glob
import os
import shutil
import sqlite3
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import polars as pl
from adbc_driver_postgresql import dbapi

from support import free_port, running, wait_for

PASSWORD = "dummy-pass-4711"
_FOLDERS = [os.environ["PATH"], *sorted(glob.glob("/usr/lib/postgresql/*/bin"))]  # noqa: PTH207
INITDB = shutil.which("initdb", path=os.pathsep.join(_FOLDERS))


@contextmanager
def postgres_server():
    """Yield its port. It refuses to run as root, and asks for a password."""
    programs, port = Path(INITDB).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        (folder / "password").write_text(PASSWORD)
        options = {"cwd": folder, "user": "nobody" if os.getuid() == 0 else None}
        first = ["-D", "data", "-U", "shop", "-A", "scram-sha-256", "--pwfile", "password"]
        first += ["-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([programs / "initdb", *first], check=True, capture_output=True, **options)
        command = [
            programs / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
        ]
        command += ["-c", "fsync=off", "-c", "timezone=Asia/Kolkata"]
        with running(command, folder / "log", **options) as server:
            wait_for(lambda: "ready to accept" in (folder / "log").read_text(), seconds=60)
            yield port
            server.send_signal(3)  # at once, whoever is still connected


class Database:
    """``url`` has the password, if there is one."""

    def __init__(self, engine, where):
        self.engine, self.path = engine, where
        self.url = f"{engine}:///{where}"
        if engine == "postgresql":
            server, name = f"postgresql://shop:{PASSWORD}@127.0.0.1:{where}", uuid.uuid4().hex
            self.url = f"{server}/postgres"
            self.run(f"CREATE DATABASE d{name}")
            self.url = f"{server}/d{name}"

    def connect(self):
        if self.engine == "postgresql":
            return closing(dbapi.connect(self.url, autocommit=True))
        if self.engine == "sqlite":
            return closing(sqlite3.connect(self.path, isolation_level=None))
        return closing(duckdb.connect(self.path))

    def run(self, *statements):
        with self.connect() as connection, closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def add(self, name, rows):
        """Append to a table, which is made if need be."""
        table = quoted(name)
        with self.connect() as connection, closing(connection.cursor()) as cursor:
            if self.engine == "postgresql":
                cursor.adbc_ingest(name, rows.to_arrow(), "create_append")
            elif self.engine == "duckdb":
                cursor.register("given", rows.to_arrow())
                cursor.execute(f"CREATE TABLE IF NOT EXISTS {table} AS FROM given LIMIT 0")
                cursor.execute(f"INSERT INTO {table} FROM given")
            else:
                columns = (quoted(v.name) + " BOOLEAN" * (v.dtype == pl.Boolean) for v in rows)
                cursor.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(columns)})")
                rows = rows.with_columns(pl.selectors.temporal().cast(pl.String))
                rows = rows.with_columns(pl.selectors.decimal().cast(pl.Float64))
                cursor.execute("BEGIN")
                marks = ", ".join("?" * rows.width)
                cursor.executemany(f"INSERT INTO {table} VALUES ({marks})", rows.iter_rows())
                cursor.execute("COMMIT")
        return f"{self.url}#{name}"


def quoted(name):
    return '"' + name.replace('"', '""') + '"'
