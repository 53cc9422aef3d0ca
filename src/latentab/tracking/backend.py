"""The tracking store: the user's server, or a database in the home."""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from latentab.home import check_server, sqlite_url


def tracking_uri(home: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_url(home / "mlflow.db")


def shown_uri(home: Path) -> str:
    """Without any user name and password, since it is written into manifests."""
    uri = tracking_uri(home)
    credentials, at, _ = urlsplit(uri).netloc.rpartition("@")
    return uri.replace(credentials + at, "", 1)


def check_reachable(home: Path) -> None:
    """MLflow's own client would retry in silence for minutes. Any answer at all will do."""
    if tracking_uri(home).startswith(("http://", "https://")):
        check_server("MLflow", "MLFLOW_TRACKING_URI", shown_uri(home))


def open_client(home: Path) -> Any:
    """An ``MlflowClient``; the home's database is created if it is needed and missing."""
    from mlflow import MlflowClient

    uri, database = tracking_uri(home), home / "mlflow.db"
    # A database's first migration is not safe from two processes at once.
    with FileLock(home / ".mlflow.lock"):
        if uri == sqlite_url(database) and not database.exists():
            _create_database(database)
        return MlflowClient(uri)


def _create_database(path: Path) -> None:
    """MLflow cannot finish a first migration that was cut short, so that one is made in memory."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    engine = SqlAlchemyStore("sqlite:///:memory:", "mlruns").engine
    draft = path.with_name(f".{path.name}")
    draft.unlink(missing_ok=True)
    try:
        with closing(engine.raw_connection()) as empty, closing(sqlite3.connect(draft)) as copy:
            empty.driver_connection.backup(copy)
        draft.replace(path)
    except sqlite3.OperationalError as error:
        # SQLite knows a disk with no space, but takes a quota or a size limit for a fault.
        limited = error.sqlite_errorname == "SQLITE_IOERR_WRITE"
        cause = "its disk is full, over quota or failing" if limited else error
        raise OSError(f"cannot create {path}: {cause}") from error
    finally:
        draft.unlink(missing_ok=True)


def open_experiment(home: Path, name: str) -> str:
    """The id of the feature set's experiment, which is created or restored if need be."""
    check_reachable(home)
    uri, client = tracking_uri(home), open_client(home)
    with FileLock(home / ".mlflow.lock"):
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            # A server stores artifacts itself; a bare database would use the working folder.
            local = (home / "mlartifacts" / name).as_uri() if uri.startswith("sqlite") else None
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(name, artifact_location=local, tags=tags)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id


def ui_command(home: Path, port: int) -> tuple[list[str], dict[str, str]]:
    """The arguments and environment that serve the UI on loopback, sized for a small machine."""
    arguments = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--backend-store-uri",
        tracking_uri(home),
    ]
    arguments += ["--artifacts-destination", str(home / "mlartifacts")]
    arguments += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    arguments += ["--uvicorn-opts", "--log-level warning"]
    return arguments, {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
