"""Writing MLflow runs through a client of our own.

MLflow's module-level functions use a tracking URI and a stack of runs that belong to the whole
process. Those are the caller's, so nothing here changes them.
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, RunTag
from mlflow.tracking.context.registry import resolve_tags

from latentab.tracking.backend import open_client, open_experiment

_MAX_PARAMETER = 500
_PARENT = "mlflow.parentRunId"
Tags = Mapping[str, str]


@dataclass(frozen=True)
class Run:
    client: Any
    experiment_id: str
    id: str

    def log_metrics(
        self, values: Mapping[str, float], step: int = 0, model_id: str | None = None
    ) -> None:
        now = int(time.time() * 1000)
        metrics = [Metric(k, value, now, step, model_id=model_id) for k, value in values.items()]
        self.client.log_batch(self.id, metrics=metrics)

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        """Log nested settings as parameters with dotted names."""
        self.client.log_batch(self.id, params=[Param(*pair) for pair in _flattened(settings)])

    def log_file(self, name: str, content: bytes) -> None:
        folder, _, file = name.rpartition("/")
        with TemporaryDirectory() as scratch:
            (path := Path(scratch, file)).write_bytes(content)
            self.client.log_artifact(self.id, str(path), folder or None)

    def set_tags(self, tags: Tags) -> None:
        self.client.log_batch(self.id, tags=[RunTag(*pair) for pair in tags.items()])

    def child(self, name: str, tags: Tags) -> AbstractContextManager["Run"]:
        return _until_done(
            _create(self.client, self.experiment_id, name, {**tags, _PARENT: self.id})
        )


def start_run(home: Path, feature_set: str, name: str, tags: Tags) -> AbstractContextManager[Run]:
    """Open a run in the feature set's experiment, under the caller's active run if there is one."""
    experiment, active = open_experiment(home, feature_set), mlflow.active_run()
    parent = {_PARENT: active.info.run_id} if active else {}
    return _until_done(_create(open_client(home), experiment, name, {**tags, **parent}))


def start_main_run(
    home: Path, feature_set: str, name: str, tags: Tags
) -> AbstractContextManager[Run]:
    """As ``start_run``, but take over the run that ``mlflow run`` has made, if there is one."""
    if (run_id := os.environ.pop("MLFLOW_RUN_ID", None)) is None:
        return start_run(home, feature_set, name, tags)
    client = open_client(home)
    run = Run(client, client.get_run(run_id).info.experiment_id, run_id)
    run.set_tags(tags)
    return _until_done(run)


def found_by(getter: Callable[[str], Any], key: str) -> Any:
    """Return what one of the client's ``get_*`` methods finds, or None if it does not exist."""
    try:
        return getter(key)
    except mlflow.MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND"):
            raise
        return None


def every_page(search: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Return all that one of the client's ``search_*`` methods finds."""
    found = list(page := search(*arguments))
    while page.token:
        found += (page := search(*arguments, page_token=page.token))
    return found


def _create(client: Any, experiment: str, name: str, tags: Tags) -> Run:
    created = client.create_run(experiment, tags=resolve_tags(dict(tags)), run_name=name)
    return Run(client, experiment, created.info.run_id)


@contextmanager
def _until_done(run: Run) -> Iterator[Run]:
    status = "FAILED"
    try:
        yield run
        status = "FINISHED"
    finally:
        run.client.set_terminated(run.id, status)


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        # The keys of "sizes" are the user's column names, which may not be legal in MLflow.
        if isinstance(value, Mapping) and key != "sizes":
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            yield prefix + key, text if len(text) <= _MAX_PARAMETER else "see settings.json"
