"""Copies of a whole home. MLflow's records and the manifests name the folder that they are in."""

import shutil
import sqlite3
from contextlib import closing


def copy_home(source, target, made_at=None):
    """``made_at`` is where the source believes that it is."""
    shutil.copytree(source, target, symlinks=True)
    replace_in_home(target, str(made_at or source), str(target))


def replace_in_home(home, old, new):
    for path in (*home.rglob("manifest.json"), *home.rglob("MLmodel")):
        text = path.read_text("utf-8").replace(old, new)
        path.unlink()  # a published one is read-only
        path.write_text(text, "utf-8")
    with closing(sqlite3.connect(home / "mlflow.db")) as database, database:
        columns = database.execute(
            "select t.name, c.name from sqlite_master t, pragma_table_info(t.name) c "
            "where t.type = 'table' and (c.type like '%char%' or c.type = 'TEXT')"
        )
        for table, column in columns.fetchall():
            database.execute(
                f'update "{table}" set "{column}" = replace("{column}", :old, :new) '
                f'where instr("{column}", :old)',
                {"old": old, "new": new},
            )
