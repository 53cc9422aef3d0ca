"""One parent run for a version, with a child run for each candidate."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.entities import Metric

from latentab.derived.derivation import Derivation
from latentab.evaluation.predictor import Predictor
from latentab.feature_store.layout import MANIFEST, Manifest, VersionFolder
from latentab.learned.model import FeatureModel
from latentab.report.plots import plot_input_weights
from latentab.tracking.backend import open_client, open_experiment, shown_uri, tracking_uri
from latentab.tracking.models import log_model

_MAX_PARAMETER = 500


@dataclass(frozen=True)
class Models:
    derivation: Derivation
    encoder: FeatureModel
    champion: Predictor | None
    candidates: Sequence[Predictor]


def log_run(
    home: Path,
    details: Manifest,
    models: Models,
    artifacts: Sequence[Path],
) -> dict[str, Any]:
    """Log a staged version, and return what its manifest records of the run."""
    experiment = open_experiment(home, details["config"]["name"])
    _end_abandoned(home, experiment)
    identity = _identity(home, details)
    with using(home), parent_run(experiment, "unpublished", identity) as parent:
        run_id = parent.info.run_id
        settings = {**details["config"], "pretrain": details["encoder"]["settings"]}
        mlflow.log_params(dict(parameters(settings)))
        mlflow.log_dict(settings, "settings.json")
        mlflow.set_tags(_tags(details))
        for path in artifacts:
            mlflow.log_artifact(str(path))
        now = int(time.time() * 1000)
        points = [
            Metric(f"pretrain_{key}", value, now, int(check["step"]))
            for check in details["curves"]
            for key, value in check.items()
            if key != "step"
        ]
        mlflow.MlflowClient().log_batch(run_id, metrics=points)
        if weights := details["encoder"]["input_weights"]:
            ranked = [[rank, *pair] for rank, pair in enumerate(weights.items(), 1)]
            mlflow.log_table(
                pd.DataFrame(ranked, columns=["rank", "column", "weight"]), "input_weights.json"
            )
            mlflow.log_figure(plot_input_weights(weights), "input_weights.png")
        uris = {"encoder": log_model("encoder", models.encoder, models.derivation)}
        children = []
        if evaluation := details["evaluation"]:
            assert models.champion is not None
            uris["champion"] = log_model("champion", models.champion, models.derivation)
            mlflow.log_metrics(headline_metrics(evaluation))
            children = [
                _log_child(parent, identity, details, score, predictor, models.derivation)
                for score, predictor in zip(evaluation["scores"], models.candidates, strict=True)
            ]
    return {
        "tracking_uri": shown_uri(home),
        "experiment_id": parent.info.experiment_id,
        "run_id": run_id,
        "models": uris,
        "children": children,
    }


def log_update(home: Path, details: Manifest) -> dict[str, Any]:
    """Log a staged update, and return what its manifest records of the run."""
    experiment, client = open_experiment(home, details["name"]), open_client(home)
    _end_abandoned(home, experiment)
    tags = _identity(home, details)
    tags |= {"latentab.space": details["space"], "latentab.made_by": "update"}
    run_id = client.create_run(experiment, tags=tags, run_name="unpublished").info.run_id
    values = {reading["name"]: reading["value"] for reading in details["monitor"]}
    values |= {f"rows_{key}": details["data"][key] for key in ("added", "changed")}
    now = int(time.time() * 1000)
    client.log_batch(run_id, metrics=[Metric(key, value, now, 0) for key, value in values.items()])
    client.set_terminated(run_id)
    return {
        "tracking_uri": shown_uri(home),
        "experiment_id": experiment,
        "run_id": run_id,
        "children": [],
    }


def link_to_version(home: Path, version: VersionFolder, report: str) -> None:
    """Point the runs at the version, whose number is known only once it is published."""
    manifest = version.manifest()
    client, tracked = open_client(home), manifest["mlflow"]
    if not found_by(client.get_run, tracked["run_id"]):  # it was logged to another store
        return
    title = f"{manifest['name']} v{manifest['version']}"
    client.update_run(
        tracked["run_id"], name=title + " (update)" * (manifest["made_by"] == "update")
    )
    client.log_artifact(tracked["run_id"], str(version.path / MANIFEST))
    client.log_text(tracked["run_id"], report, "report.html")
    for run_id in (tracked["run_id"], *(child["run_id"] for child in tracked["children"])):
        client.set_tag(run_id, "latentab.version", str(manifest["version"]))
        client.set_tag(run_id, "latentab.path", str(version.data))


def found_by(getter: Callable[[str], Any], key: str) -> Any:
    """None where MLflow has no such thing."""
    try:
        return getter(key)
    except mlflow.MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


@contextmanager
def using(home: Path) -> Iterator[None]:
    """Logging a model goes through MLflow's global URI, which it also writes to the environment."""
    before = os.environ.get("MLFLOW_TRACKING_URI")
    mlflow.set_tracking_uri(tracking_uri(home))
    try:
        yield
    finally:
        mlflow.set_tracking_uri(before)


def parent_run(experiment: str, name: str, tags: dict[str, str] | None = None) -> Any:
    """Under ``mlflow run`` there is a run already, in an experiment of the user's choice."""
    if "MLFLOW_RUN_ID" in os.environ:
        return mlflow.start_run(tags=tags)
    return mlflow.start_run(experiment_id=experiment, run_name=name, nested=True, tags=tags)


def _end_abandoned(home: Path, experiment: str) -> None:
    """A feature set's writers take turns, so a run of this home that is still open was killed."""
    client = open_client(home)
    for run in client.search_runs([experiment], "attributes.status = 'RUNNING'"):
        if run.data.tags.get("latentab.home") == str(home):
            client.set_terminated(run.info.run_id, "KILLED")


def _log_child(
    parent: Any,
    identity: dict[str, str],
    details: Manifest,
    score: dict[str, Any],
    predictor: Predictor,
    derivation: Derivation,
) -> dict[str, str]:
    which = {"model": score["model"], "features": score["features"]}
    name = "{model} on {features}".format(**which)
    is_champion = score == details["evaluation"]["champion"]
    tags = identity | {"latentab.champion": str(is_champion).lower()}
    with mlflow.start_run(
        experiment_id=parent.info.experiment_id, run_name=name, nested=True, tags=tags
    ) as child:
        boosting = details["evaluation"]["boosting"]
        mlflow.log_params({**which, "encoder": details["encoder"]["name"], **boosting})
        mlflow.log_metrics(_metrics(score))
        return {
            **which,
            "run_id": child.info.run_id,
            "model_uri": log_model("model", predictor, derivation),
        }


def headline_metrics(evaluation: dict[str, Any]) -> dict[str, float]:
    """The lift, and the champion's metrics."""
    lift = {f"lift_{key}".removesuffix("_value"): v for key, v in evaluation["lift"].items()}
    numbers = {key: value for key, value in lift.items() if isinstance(value, float)}
    return numbers | _metrics(evaluation["champion"])


def _metrics(score: dict[str, Any]) -> dict[str, float]:
    keys = ("gain_over_raw", "gain_low", "gain_high", "rounds", "seconds")
    # MLflow's comparison page starts with the metric that was logged first.
    return {key: score[key] for key in keys if score[key] is not None} | score["metrics"]


def _identity(home: Path, details: Manifest) -> dict[str, str]:
    return {
        "latentab.home": str(home),
        "latentab.name": details["config"]["name"],
        "latentab.data_fingerprint": details["data"]["fingerprint"],
    }


def _tags(details: Manifest) -> dict[str, str]:
    tags = {
        "latentab.space": details["space"],
        "latentab.label_exposed": str(details["encoder"]["label_exposed"]).lower(),
        "latentab.validation": "warnings" if details["validation"]["warnings"] else "passed",
    }
    tags["latentab.promotion"] = details["promotion"]["reason"]
    if evaluation := details["evaluation"]:
        tags["latentab.verdict"] = evaluation["verdict"]
        tags["mlflow.note.content"] = evaluation["sentence"]
    return tags


def parameters(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        # Keys that are the user's column names may not be legal in MLflow.
        if isinstance(value, Mapping) and key != "sizes":
            yield from parameters(value, f"{prefix}{key}.")
        elif value is not None:
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            yield prefix + key, text if len(text) <= _MAX_PARAMETER else "see settings.json"
