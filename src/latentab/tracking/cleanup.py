"""Freeing and rewriting the files that MLflow holds for a feature set."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from mlflow.entities import ViewType

from latentab.feature_store.manifest import Manifest
from latentab.tracking.artifact_files import ArtifactFiles, KeptError
from latentab.tracking.backend import experiment_name, is_unity_catalog, open_client
from latentab.tracking.client import every_page, found_by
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
            ArtifactFiles(home, run.info.artifact_uri).erase()


def edit_artifacts(
    home: Path, name: str, known: Collection[str], edit_run: Edit, edit_model: Edit
) -> list[str]:
    """Edit the files of a feature set's runs and models, published or not. Describe any that stay.

    ``known`` are the runs that versions name, which ``mlflow run`` puts in other experiments.
    """
    client, kept, changed = open_client(home), list[str](), set[str]()

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except KeptError as error:
            kept.append(f"MLflow's files: {error}")

    own = client.get_experiment_by_name(experiment_name(home, name))
    found = filter(None, (found_by(client.get_run, run_id) for run_id in known))
    own_ids = {own.experiment_id} if own else set()
    for where in {run.info.experiment_id for run in found} | own_ids:
        wanted = "" if where in own_ids else f"tags.latentab.name = '{name}'"
        runs = {
            r.info.run_id: r for r in every_page(client.search_runs, [where], wanted, ViewType.ALL)
        }
        for run_id, run in runs.items():
            with noting():
                ArtifactFiles(home, run.info.artifact_uri).edit(partial(edit_run, run_id))
        models = {m.model_id: m for m in every_page(client.search_logged_models, [where])}
        for model_id, model in models.items():
            with noting():
                if model.source_run_id in runs:
                    files = ArtifactFiles(home, model.artifact_location)
                    if (outcome := files.edit(partial(edit_model, _URI + model_id))) is None:
                        _delete_model(home, client, model)
                    if outcome is None or (outcome and is_unity_catalog()):
                        changed.add(model_id)
        # No search finds a deleted model, but its files stay, and its run still names it.
        root = client.get_experiment(where).artifact_location
        outputs = (r.outputs or client.get_run(run_id).outputs for run_id, r in runs.items())
        for model_id in {m.model_id for each in outputs if each for m in each.model_outputs}:
            with noting():
                if model_id not in models:
                    changed.add(model_id)
                    ArtifactFiles(home, f"{root}/models/{model_id}/artifacts").erase()
    # Unity Catalog keeps a copy of its own, which goes with the registered version.
    for registered in _registered(client, name):
        if _model_of(registered) in changed:
            client.delete_model_version(name, registered.version)
    return kept


def _delete_model(home: Path, client: Any, model: Any) -> None:
    ArtifactFiles(home, model.artifact_location).erase()
    client.delete_logged_model(model.model_id)


def _registered(client: Any, name: str) -> Iterator[Any]:
    """A search leaves out aliases, and in Unity Catalog tags too, so each is fetched."""
    found = every_page(client.search_model_versions, f"name = '{name}'")
    return (client.get_model_version(name, each.version) for each in found)


def _model_of(registered: Any) -> str:
    """A registered version's source is the logged model's folder, ``.../MODEL_ID/artifacts``."""
    return registered.source.removeprefix(_URI).removesuffix("/artifacts").rpartition("/")[2]
