"""What MLflow records of a version: a parent run, with a child run for each candidate model."""

import time
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Metric

from latentab.derived.derivation import Derivation
from latentab.evaluation.predictor import Predictor
from latentab.feature_store.layout import MANIFEST, Version, VersionFolder
from latentab.feature_store.manifest import (
    ChildRun,
    Description,
    Evaluation,
    Performance,
    Score,
    TrackingRecord,
)
from latentab.learned.model import FeatureModel
from latentab.loaded_version import LoadedVersion
from latentab.report.ladder import ladder
from latentab.report.plots import plot_input_weights
from latentab.tracking.backend import open_client, open_experiment, shown_uri
from latentab.tracking.client import Run, found_by, start_main_run, start_run
from latentab.tracking.models import log_model

_TRAINING_RUN = "latentab.training_run"


def log_run(
    home: Path, description: Description, staged: VersionFolder, candidates: Sequence[Predictor]
) -> TrackingRecord:
    """Log a newly trained version, before it is published."""
    _end_abandoned(home, description.name)
    identity, loaded = _identity(home, description), LoadedVersion.of(staged)
    with start_main_run(home, description.name, "unpublished", identity) as run:
        settings = {**description.config, "pretrain": description.encoder.settings}
        run.log_settings(settings)
        run.client.log_dict(run.id, settings, "settings.json")
        run.set_tags(_tags(description))
        for path in (staged.validation, staged.lookups):
            if path.exists():
                run.client.log_artifact(run.id, str(path))
        _log_training(run, description)
        models = {"encoder": _logged(run, "encoder", loaded.model, loaded.derivation)}
        children = []
        if (evaluation := description.evaluation) and loaded.champion:
            models["champion"] = _logged(run, "champion", loaded.champion, loaded.derivation)
            run.log_metrics(headline_metrics(evaluation))
            shared = {"encoder": description.encoder.name, **evaluation.boosting}
            for score, predictor in zip(evaluation.scores, candidates, strict=True):
                tags = identity | {"latentab.champion": str(score == evaluation.champion).lower()}
                with run.child(score.title, tags) as child:
                    child.log_settings({"model": score.model, "features": score.features, **shared})
                    children.append(_log_candidate(child, score, predictor, loaded.derivation))
    return _record(home, run, models, children)


def log_update(
    home: Path, description: Description, base: TrackingRecord, changed: VersionFolder | None
) -> TrackingRecord:
    """Log an update, before it is published. It keeps the models of the version before.

    A model holds its events and side tables too. If any file has ``changed``, it is logged again.
    """
    _end_abandoned(home, description.name)
    tags = {"latentab.space": description.space, "latentab.made_by": description.made_by}
    data = description.data
    with start_run(
        home, description.name, "unpublished", _identity(home, description) | tags
    ) as run:
        values = {reading.name: reading.value for reading in description.monitor}
        values |= _performance_metrics(description.performance)
        run.log_metrics(values | {"rows_added": data.added or 0, "rows_changed": data.changed or 0})
        models = dict(base.models)
        if changed:
            loaded = LoadedVersion.of(changed)
            for name, model in (("encoder", loaded.model), ("champion", loaded.champion)):
                if model:
                    model_id = log_model(run, name, model, loaded.derivation)
                    if trained := _training_run(run.client, base.models[name]):
                        run.client.set_logged_model_tags(model_id, {_TRAINING_RUN: trained.id})
                    models[name] = f"models:/{model_id}"
    return _record(home, run, models, [])


def link_to_version(home: Path, version: Version, report: str) -> None:
    """Add to the runs what is known only after publishing, such as the version's number."""
    manifest, client = version.manifest, open_client(home)
    tracked = manifest.mlflow
    if not found_by(client.get_run, tracked.run_id):  # it was logged to another tracking store
        return
    suffix = "" if manifest.made_by == "run" else f" ({manifest.made_by})"
    client.update_run(tracked.run_id, name=f"{manifest.name} v{manifest.version}{suffix}")
    client.log_artifact(tracked.run_id, str(version.file(MANIFEST)))
    client.log_text(tracked.run_id, report, "report.html")
    if manifest.promotion:
        client.set_tag(tracked.run_id, "latentab.promotion", manifest.promotion.reason)
    tags = {"latentab.version": str(manifest.version), "latentab.path": version.location()}
    for run_id in (tracked.run_id, *(child.run_id for child in tracked.children)):
        Run(client, tracked.experiment_id, run_id).set_tags(tags)
    # The run that trained the champion gets the series, with the version's number as the step.
    if manifest.performance and (trained := _training_run(client, tracked.models["champion"])):
        trained.log_metrics(_performance_metrics(manifest.performance), step=manifest.version)


def headline_metrics(evaluation: Evaluation) -> dict[str, float]:
    """Return the lifts and the champion's metrics."""
    gains = {name: getattr(evaluation, name) for name in ("lift", "stored_lift", "history_lift")}
    lift = {
        f"{name}_{key}".removesuffix("_value"): value
        for name, gain in gains.items()
        for key, value in gain or ()
    }
    lift |= {
        f"ladder_{rung['columns'].replace(' ', '_')}": rung["test"] for rung in ladder(evaluation)
    }
    numbers = {key: value for key, value in lift.items() if isinstance(value, float)}
    return numbers | _metrics(evaluation.champion)


def _training_run(client: MlflowClient, model_uri: str) -> Run | None:
    """Return the run that trained a model, unless it was deleted or is in another store."""
    if not (model := found_by(client.get_logged_model, model_uri.removeprefix("models:/"))):
        return None
    run = found_by(client.get_run, model.tags.get(_TRAINING_RUN, model.source_run_id))
    is_active = run and run.info.lifecycle_stage == "active"
    return Run(client, run.info.experiment_id, run.info.run_id) if is_active else None


def _performance_metrics(found: Performance | None) -> dict[str, float]:
    if found is None:
        return {}
    names = ("low", "high", "rows", "at_training")
    return {"performance": found.value} | {f"performance_{n}": getattr(found, n) for n in names}


def _log_training(run: Run, description: Description) -> None:
    now = int(time.time() * 1000)
    points = [
        Metric(f"pretrain_{key}", value, now, int(check["step"]))
        for check in description.curves
        for key, value in check.items()
        if key != "step"
    ]
    run.client.log_batch(run.id, metrics=points)
    if weights := description.encoder.input_weights:
        ranked = [[rank, *pair] for rank, pair in enumerate(weights.items(), 1)]
        table = pd.DataFrame(ranked, columns=["rank", "column", "weight"])
        run.client.log_table(run.id, table, "input_weights.json")
        run.client.log_figure(run.id, plot_input_weights(weights), "input_weights.png")


def _log_candidate(run: Run, score: Score, model: Predictor, derivation: Derivation) -> ChildRun:
    model_id = log_model(run, "model", model, derivation)
    run.log_metrics(_metrics(score), model_id=model_id)
    uri = f"models:/{model_id}"
    return ChildRun(model=score.model, features=score.features, run_id=run.id, model_uri=uri)


def _logged(run: Run, name: str, model: FeatureModel | Predictor, derivation: Derivation) -> str:
    return f"models:/{log_model(run, name, model, derivation)}"


def _record(
    home: Path, run: Run, models: dict[str, str], children: list[ChildRun]
) -> TrackingRecord:
    return TrackingRecord(
        tracking_uri=shown_uri(home),
        experiment_id=run.experiment_id,
        run_id=run.id,
        models=models,
        children=children,
    )


def _end_abandoned(home: Path, name: str) -> None:
    """A feature set's writers take turns, so a run of this home that is still open was killed."""
    experiment, client = open_experiment(home, name), open_client(home)
    for run in client.search_runs([experiment], "attributes.status = 'RUNNING'"):
        if run.data.tags.get("latentab.home") == str(home):
            client.set_terminated(run.info.run_id, "KILLED")


def _metrics(score: Score) -> dict[str, float]:
    # MLflow's comparison page starts with the metric that was logged first.
    first = {
        "gain_over_raw": score.gain_over_raw,
        "gain_low": score.gain_low,
        "gain_high": score.gain_high,
        "rounds": score.rounds,
        "seconds": score.seconds,
    }
    return {key: value for key, value in first.items() if value is not None} | score.metrics


def _identity(home: Path, description: Description) -> dict[str, str]:
    return {
        "latentab.home": str(home),
        "latentab.name": description.name,
        "latentab.data_fingerprint": description.data.fingerprint,
    }


def _tags(description: Description) -> dict[str, str]:
    tags = {
        "latentab.space": description.space,
        "latentab.label_exposed": str(description.encoder.label_exposed).lower(),
        "latentab.validation": "warnings" if description.validation.warnings else "passed",
    }
    if evaluation := description.evaluation:
        tags["latentab.verdict"] = evaluation.verdict
        tags["mlflow.note.content"] = evaluation.sentence
        if evaluation.usage:
            tags["latentab.usage"] = evaluation.usage["way"]
    return tags
