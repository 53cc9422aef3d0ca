"""Keep the home's MLflow database usable after the home has been moved or copied.

MLflow records where the files of each experiment, run and model are as absolute URIs, and has no
call that changes them. So this module edits the database itself.
"""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

log = logging.getLogger("latentab")

ARTIFACTS = "mlartifacts"
_URI_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def follow_home(home: Path) -> None:
    """Point ``HOME/mlflow.db`` at the files in this home. Nothing is written if it already does."""
    if not (path := home / "mlflow.db").exists():
        return
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            moved = _moved_experiments(database, home)
            for experiment, name, old_uri, old_home in moved:
                for table, column in _URI_COLUMNS:
                    new_uri = (home / ARTIFACTS / name).as_uri()
                    _replace_folder(database, table, column, old_uri, new_uri)
                runs = f"select run_uuid from runs where experiment_id = {experiment}"
                tags = f"key in ('latentab.home', 'latentab.path') and run_uuid in ({runs})"
                _replace_folder(database, "tags", "value", str(old_home), str(home), tags)
    except sqlite3.DatabaseError as error:
        raise OSError(f"cannot use MLflow's database {path}: {error}") from error
    for old_home in {old_home for *_, old_home in moved}:
        log.info("This home was at %s before. MLflow's records now point to %s", old_home, home)


def _moved_experiments(
    database: sqlite3.Connection, home: Path
) -> list[tuple[int, str, str, Path]]:
    """Return the id, name, recorded URI and former home of each experiment that has moved."""
    if not database.execute("select 1 from sqlite_master where name = 'experiments'").fetchone():
        return []
    moved = []
    for experiment, name, uri in database.execute(
        "select experiment_id, name, artifact_location from experiments "
        "where artifact_location like 'file:%'"
    ):
        recorded, here = Path(url2pathname(urlsplit(uri).path)), home / ARTIFACTS / name
        made_in_a_home = recorded.parts[-2:] == (ARTIFACTS, name)
        # If the files are there and not here, another home is sharing this database.
        if made_in_a_home and recorded != here and (here.exists() or not recorded.exists()):
            moved.append((experiment, name, uri, recorded.parents[1]))
    return moved


def _replace_folder(
    database: sqlite3.Connection, table: str, column: str, old: str, new: str, rows: str = "true"
) -> None:
    """Replace ``old`` with ``new`` in each value that is that folder or a path inside it."""
    database.execute(
        f"update {table} set {column} = :new || substr({column}, length(:old) + 1) "
        f"where {rows} and instr({column} || '/', :old || '/') = 1",
        {"old": old, "new": new},
    )
