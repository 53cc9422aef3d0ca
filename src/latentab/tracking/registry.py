"""The model registry: one model for each feature set, whose alias follows the ``current`` link."""

import hashlib
import json
from pathlib import Path
from typing import Any

import mlflow
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS

from latentab.applying.loaded_version import LoadedVersion
from latentab.base.errors import InputError
from latentab.feature_store.layout import Version
from latentab.feature_store.manifest import Manifest
from latentab.tracking.backend import is_unity_catalog, open_client, open_experiment
from latentab.tracking.client import every_page, found_by, start_run
from latentab.tracking.models import logging_models
from latentab.tracking.overview import describe_current

ALIAS = "current"
FILES_TAG = "latentab_files"


def check_tracking(home: Path, name: str) -> None:
    """Fail now, and not after training, if MLflow cannot take this feature set's runs or models."""
    check_model_name(name)
    open_experiment(home, name)
    try:
        found_by(open_client(home).get_registered_model, name)
    except mlflow.MlflowException as error:
        raise ConnectionError(
            f"cannot read {name!r} in MLflow's model registry: {error.message}"
        ) from error


def check_model_name(name: str) -> None:
    if is_unity_catalog() and not (len(parts := name.split(".")) == 3 and all(parts)):
        raise InputError(
            "MLflow's model registry is a Unity Catalog, where a model's name has three parts. "
            f"Give --name CATALOG.SCHEMA.{name}, or set MLFLOW_REGISTRY_URI to another registry."
        )


def register(home: Path, version: Version) -> str:
    """Register the champion, or without a target the encoder, and return the registry's version.

    Versions of the store whose model files are the same share one version in the registry.
    """
    manifest, client = version.manifest, open_client(home)
    name, digest = manifest.name, files_digest(manifest)
    if not found_by(client.get_registered_model, name):
        client.create_registered_model(name, description="Takes raw rows. Made by latentab.")
    if (known := _registered_as(client, name, digest)) is not None:
        return known
    model = _logged_model(home, client, version)
    # Unity Catalog allows no dot in a tag's key.
    number = "latentab_version" if is_unity_catalog() else "latentab.version"
    tags = {FILES_TAG: digest, number: manifest.version}
    # Not a models:/ URI, which a database registry would look up at the process-wide tracking URI.
    source, run_id = model.artifact_location, model.source_run_id
    made = client.create_model_version(name, source, run_id, tags, model_id=model.model_id)
    # The UI reads this tag to tell whether a logged model is registered.
    listed = json.loads(model.tags.get(MLFLOW_MODEL_VERSIONS, "[]"))
    if (entry := {"name": name, "version": int(made.version)}) not in listed:
        client.set_logged_model_tags(
            model.model_id, {MLFLOW_MODEL_VERSIONS: json.dumps([*listed, entry])}
        )
    return str(made.version)


def set_alias(home: Path, version: Version) -> None:
    describe_current(home, version.manifest)
    registered = register(home, version)
    open_client(home).set_registered_model_alias(version.manifest.name, ALIAS, registered)


def _registered_as(client: Any, name: str, digest: str) -> str | None:
    if not is_unity_catalog():
        wanted = f"name = '{name}' and tags.{FILES_TAG} = '{digest}'"
        found = every_page(client.search_model_versions, wanted)
        return str(found[0].version) if found else None
    # Unity Catalog searches by name alone, and its results have no tags.
    numbers = (int(v.version) for v in every_page(client.search_model_versions, f"name = '{name}'"))
    for number in map(str, sorted(numbers, reverse=True)):
        if client.get_model_version(name, number).tags.get(FILES_TAG) == digest:
            return number
    return None


def _logged_model(home: Path, client: Any, version: Version) -> Any:
    manifest = version.manifest
    kind = "champion" if manifest.evaluation else "encoder"
    model_id = manifest.mlflow.models[kind].removeprefix("models:/")
    # An earlier version's model may lack files that this version has.
    found = found_by(client.get_logged_model, model_id)
    if found and found.source_run_id == manifest.mlflow.run_id:
        return found
    loaded, title = LoadedVersion.of(version), f"{manifest.name} v{manifest.version} ({kind})"
    with (
        start_run(home, manifest.name, title, {}) as run,
        logging_models(home, manifest, version) as logger,
    ):
        model_id = logger.log(run, kind, loaded, version.champion if manifest.evaluation else None)
    return client.get_logged_model(model_id)


def files_digest(manifest: Manifest) -> str:
    folders = ("encoder/", "champion/", "derived/")
    files = {name: f.as_json() for name, f in manifest.files.items() if name.startswith(folders)}
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()
