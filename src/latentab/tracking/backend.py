"""The tracking store: the user's server, or a database in the home."""

import os
import sys
from pathlib import Path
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


def open_experiment(home: Path, name: str) -> str:
    """The id of the feature set's experiment, which is created or restored if need be."""
    from mlflow import MlflowClient

    check_reachable(home)
    uri = tracking_uri(home)
    # The database's first migration is not safe from two processes at once.
    with FileLock(home / ".mlflow.lock"):
        client = MlflowClient(uri)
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
