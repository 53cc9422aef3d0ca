"""Where MLflow keeps runs: the user's server or database, or else a database in the home."""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import uuid4

from filelock import FileLock

from latentab.base.errors import InputError
from latentab.places.home import check_server, create_home, sqlite_url
from latentab.tracking.relocation import ARTIFACTS, follow_home

_DATABASES = ("mssql", "mysql", "postgresql", "sqlite")


def tracking_uri(home: Path) -> str:
    """Return ``MLFLOW_TRACKING_URI`` if it is set, or else the URI of the home's database."""
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_url(home / "mlflow.db")


def shown_uri(home: Path) -> str:
    """Return the tracking URI without any user name and password, for messages and manifests."""
    uri = tracking_uri(home)
    credentials, at, _ = urlsplit(uri).netloc.rpartition("@")
    return uri.replace(credentials + at, "", 1)


def check_reachable(home: Path) -> None:
    """Raise ``ConnectionError`` if the tracking server or database does not answer.

    MLflow's own client would keep trying for minutes without saying so.
    """
    dialect = _dialect(tracking_uri(home))
    if dialect in ("http", "https"):
        check_server("MLflow", "MLFLOW_TRACKING_URI", shown_uri(home))
    elif dialect in _DATABASES and dialect != "sqlite":
        _check_database(home)


def _check_database(home: Path) -> None:
    from sqlalchemy import NullPool, create_engine, exc

    try:
        create_engine(tracking_uri(home), poolclass=NullPool).connect().close()
    except (ImportError, exc.ArgumentError) as error:
        raise InputError(
            f"there is no database driver for MLFLOW_TRACKING_URI, {shown_uri(home)} ({error}). "
            "Install it in the same environment as latentab."
        ) from error
    except exc.DBAPIError as error:
        cause = " ".join(str(error.orig).split())
        raise ConnectionError(
            f"cannot reach MLflow's database at {shown_uri(home)} ({cause})."
        ) from error


def _dialect(uri: str) -> str:
    """Return the scheme without a driver: ``postgresql`` for ``postgresql+psycopg2://...``."""
    return urlsplit(uri).scheme.partition("+")[0]


def _uses_home_database(home: Path) -> bool:
    """Return whether runs go to ``HOME/mlflow.db``, even if the user named it by another path."""
    uri = tracking_uri(home)
    path = Path(unquote(urlsplit(uri).path.removeprefix("/")))
    return _dialect(uri) == "sqlite" and path.resolve() == (home / "mlflow.db").resolve()


def is_unity_catalog() -> bool:
    import mlflow

    return mlflow.get_registry_uri().startswith(("databricks-uc", "uc:"))


def open_client(home: Path) -> Any:
    """Return an ``MlflowClient``, after creating the home's database if that is the one in use."""
    from mlflow import MlflowClient

    uri, database = tracking_uri(home), home / "mlflow.db"
    create_home(home)
    # A database's first migration is not safe from two processes at once.
    with FileLock(home / ".mlflow.lock"):
        if uri == sqlite_url(database) and not database.exists():
            _create_database(database)
        if _uses_home_database(home):
            follow_home(home)
        return MlflowClient(uri)


def _create_database(path: Path) -> None:
    """Create an empty MLflow database, which appears at ``path`` either complete or not at all.

    MLflow cannot repair a database whose creation was interrupted, so it is built in memory.
    """
    from mlflow import MlflowClient

    memory = f"file:{uuid4().hex}?mode=memory&cache=shared"
    draft = path.with_name(f".{path.name}")
    draft.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(memory, uri=True)) as empty:
            MlflowClient(f"sqlite:///{memory}&uri=true")
            with closing(sqlite3.connect(draft)) as copy:
                empty.backup(copy)
        draft.replace(path)
    except sqlite3.OperationalError as error:
        # SQLite reports a quota or a limit on file size as a general write error.
        limited = error.sqlite_errorname == "SQLITE_IOERR_WRITE"
        cause = "its disk is full, over quota or failing" if limited else error
        raise OSError(f"cannot create {path}: {cause}") from error
    finally:
        draft.unlink(missing_ok=True)


def experiment_name(home: Path, name: str) -> str:
    """On Databricks it is a path in the workspace, in a folder that must exist."""
    return f"/Shared/latentab-{name}" if tracking_uri(home).startswith("databricks") else name


def open_experiment(home: Path, name: str) -> str:
    """Return the id of a feature set's experiment, after creating or restoring it if necessary."""
    check_reachable(home)
    client = open_client(home)
    with FileLock(home / ".mlflow.lock"):
        experiment = client.get_experiment_by_name(title := experiment_name(home, name))
        if experiment is None:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(
                title, artifact_location=artifact_location(home, name), tags=tags
            )
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id


def artifact_location(home: Path, name: str) -> str | None:
    """Return where a new experiment keeps its files, or None to let the tracking server choose.

    With a database and no server, MLflow would use ``mlruns`` in whatever folder the process is
    in. We use ``MLFLOW_DEFAULT_ARTIFACT_ROOT``, as ``mlflow server`` does, or else the home.
    """
    if _dialect(tracking_uri(home)) not in _DATABASES:
        return None
    root = os.environ.get("MLFLOW_DEFAULT_ARTIFACT_ROOT") or str(home / ARTIFACTS)
    if urlsplit(root).scheme:
        return f"{root.removesuffix('/')}/{name}"
    return (Path(root).expanduser().absolute() / name).as_uri()


def ui_command(home: Path, port: int) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and environment of a one-worker MLflow server on 127.0.0.1.

    If the home has moved, its database is updated first, so that the UI finds the runs' files.
    """
    if _uses_home_database(home):
        follow_home(home)
    arguments = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--backend-store-uri",
        tracking_uri(home),
    ]
    arguments += ["--artifacts-destination", str(home / ARTIFACTS)]
    arguments += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    arguments += ["--uvicorn-opts", "--log-level warning"]
    return arguments, {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
