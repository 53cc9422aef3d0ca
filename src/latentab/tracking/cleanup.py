"""Freeing and rewriting the files that MLflow holds for a feature set."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from mlflow.entities import ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from latentab.feature_store.files import describe_all
from latentab.feature_store.manifest import Manifest
from latentab.tracking.backend import open_client, tracking_uri
from latentab.tracking.client import found_by
from latentab.tracking.registry import FILES_TAG, files_digest

Edit = Callable[[str, Path], bool]
"""Changes the local copy of a run's or model's files. False means that all of it must go."""
_URI = "models:/"


@dataclass(frozen=True)
class Logged:
    """What MLflow holds for one version."""

    run_id: str
    models: frozenset[str]
    digest: str

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        record = manifest.mlflow
        uris = (*record.models.values(), *(child.model_uri for child in record.children))
        ids = frozenset(uri.removeprefix(_URI) for uri in uris)
        return cls(record.run_id, ids, files_digest(manifest))


def free_artifacts(
    home: Path, name: str, removed: Collection[Logged], kept: Collection[Logged]
) -> None:
    """Remove the files and models that only the removed versions had. Runs and metrics stay."""
    client, wanted = open_client(home), {model for each in kept for model in each.models}
    models = {model for each in removed for model in each.models}
    own = models - wanted
    digests = {each.digest for each in removed} - {each.digest for each in kept}
    for registered in _registered(client, name):
        # A purge changes a version's files, so its digest may not be the one that was registered.
        is_theirs = registered.tags.get(FILES_TAG) in digests or _model_of(registered) in own
        if is_theirs and not registered.aliases:
            client.delete_model_version(name, registered.version)
            models.add(_model_of(registered))
        else:
            wanted.add(_model_of(registered))
    for model_id in models - wanted:
        if model := found_by(client.get_logged_model, model_id):
            _delete_model(home, client, model)
    for each in removed:
        if run := found_by(client.get_run, each.run_id):
            _files_at(home, run.info.artifact_uri).delete_artifacts()


def editing_artifacts(home: Path, name: str, edit_run: Edit, edit_model: Edit) -> None:
    """Edit the files of every run and model in the feature set's experiment, published or not."""
    client = open_client(home)
    if (experiment := client.get_experiment_by_name(name)) is None:
        return
    where = [experiment.experiment_id]
    for run in list(
        _pages(lambda token: client.search_runs(where, "", ViewType.ALL, page_token=token))
    ):
        _edit(_files_at(home, run.info.artifact_uri), run.info.run_id, edit_run)
    for model in list(_pages(lambda token: client.search_logged_models(where, page_token=token))):
        if not _edit(_files_at(home, model.artifact_location), _URI + model.model_id, edit_model):
            _delete_model(home, client, model)


def _edit(files: Any, key: str, edit: Edit) -> bool:
    if not files.list_artifacts():
        return True
    with TemporaryDirectory() as scratch:
        folder = Path(files.download_artifacts("", scratch))
        before = describe_all(folder, {})
        if not edit(key, folder):
            return False
        after = describe_all(folder, {})
        # A changed file is deleted too, since writing over it would change its hard links as well.
        for name in (name for name in before if after.get(name) != before[name]):
            files.delete_artifacts(name)
        for name in (name for name in after if after[name] != before.get(name)):
            files.log_artifact(str(folder / name), name.rpartition("/")[0] or None)
    return True


def _delete_model(home: Path, client: Any, model: Any) -> None:
    _files_at(home, model.artifact_location).delete_artifacts()
    client.delete_logged_model(model.model_id)


def _files_at(home: Path, uri: str) -> Any:
    return get_artifact_repository(uri, tracking_uri=tracking_uri(home))


def _registered(client: Any, name: str) -> Iterator[Any]:
    """A search leaves out aliases, and in Unity Catalog tags too, so each is fetched."""
    found = _pages(lambda token: client.search_model_versions(f"name = '{name}'", page_token=token))
    return (client.get_model_version(name, each.version) for each in list(found))


def _model_of(registered: Any) -> str:
    """A registered version's source is the logged model's folder, ``.../MODEL_ID/artifacts``."""
    return registered.source.removeprefix(_URI).removesuffix("/artifacts").rpartition("/")[2]


def _pages(search: Callable[[str | None], Any]) -> Iterator[Any]:
    yield from (page := search(None))
    while page.token:
        yield from (page := search(page.token))
