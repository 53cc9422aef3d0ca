"""The model registry: one model for each feature set, whose alias follows the ``current`` link."""

import hashlib
import json
from pathlib import Path

import mlflow

from latentab.derived.derivation import Derivation
from latentab.evaluation.predictor import Predictor
from latentab.feature_store.layout import Manifest, VersionFolder
from latentab.learned.model import FeatureModel
from latentab.tracking.backend import open_client, open_experiment
from latentab.tracking.models import log_model
from latentab.tracking.overview import describe_current
from latentab.tracking.runs import found_by, using

ALIAS = "current"


def register(home: Path, version: VersionFolder) -> str:
    """The registry's version for the champion, or without a target for the encoder.

    Store versions whose model files are the same share one.
    """
    manifest = version.manifest()
    name, digest = manifest["name"], _digest(manifest)
    experiment, client = open_experiment(home, name), open_client(home)
    if not found_by(client.get_registered_model, name):
        client.create_registered_model(name, description="Takes raw rows. Made by latentab.")
    if found := client.search_model_versions(
        f"name = '{name}' and tags.latentab_files = '{digest}'"
    ):
        return str(found[0].version)
    kind = "champion" if manifest["evaluation"] else "encoder"
    uri = manifest["mlflow"]["models"][kind]
    with using(home):
        # An update that gets here has newer calendars or side tables than the logged model.
        if manifest["made_by"] == "update" or not found_by(client.get_logged_model, _id(uri)):
            features = FeatureModel.load(version.encoder)
            model = Predictor.load(version.champion, features) if kind == "champion" else features
            title = f"{name} v{manifest['version']} ({kind})"
            with mlflow.start_run(experiment_id=experiment, run_name=title, nested=True):
                uri = log_model(kind, model, Derivation.load(version.derived))
        tags = {"latentab_files": digest, "latentab.version": manifest["version"]}
        run_id = client.get_logged_model(_id(uri)).source_run_id
        return str(client.create_model_version(name, uri, run_id, tags, model_id=_id(uri)).version)


def set_alias(home: Path, version: VersionFolder) -> None:
    manifest, registered = version.manifest(), register(home, version)
    describe_current(home, manifest)
    open_client(home).set_registered_model_alias(manifest["name"], ALIAS, registered)


def _digest(manifest: Manifest) -> str:
    folders = ("encoder/", "champion/", "derived/")
    files = {name: found for name, found in manifest["files"].items() if name.startswith(folders)}
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()


def _id(uri: str) -> str:
    return uri.removeprefix("models:/")
