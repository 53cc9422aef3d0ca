"""What MLflow records of a version: a parent run, with a child run for each candidate model."""

import json
import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric

from latentab.applying.loaded_version import LoadedVersion
from latentab.explanation.record import Explanation
from latentab.feature_store.layout import MANIFEST, Version, VersionFolder
from latentab.feature_store.manifest import (
    ChildRun,
    Description,
    Evaluation,
    Performance,
    Score,
    TrackingRecord,
)
from latentab.places.database import is_database
from latentab.places.paths import table_name
from latentab.report.images import run_plots
from latentab.report.ladder import ladder
from latentab.tracking.backend import open_client, open_experiment, shown_uri
from latentab.tracking.client import Run, found_by, start_main_run, start_run
from latentab.tracking.models import ModelLogger, logging_models

_TRAINING_RUN = "latentab.training_run"
_MAX_COLUMNS, _MAX_NAME = 500, 200
_TYPES = {
    ("Int", "UInt"): "long",
    ("Float", "Decimal"): "double",
    ("String", "Categorical", "Enum"): "string",
    ("Boolean",): "boolean",
    ("Date",): "datetime",
}


def log_run(
    home: Path,
    description: Description,
    staged: VersionFolder,
    scored_with: Path,
    candidates: Sequence[Path],
) -> TrackingRecord:
    """Log a newly trained version, before it is published.

    ``candidates`` are the predictors' folders, and ``scored_with`` is that of their encoder.
    """
    _end_abandoned(home, description.name)
    identity, children = _identity(home, description), []
    with (
        start_main_run(home, description.name, "unpublished", identity) as run,
        logging_models(home, description, staged) as logger,
    ):
        settings = {**description.config, "pretrain": description.encoder.settings}
        run.log_settings(settings)
        run.client.log_dict(run.id, settings, "settings.json")
        run.set_tags(_tags(description))
        _log_input(run, description)
        for path in (staged.validation, staged.lookups, staged.explanation):
            if path.exists():
                run.client.log_artifact(run.id, str(path))
        _log_training(run, description)
        for name, image in run_plots(description, Explanation.load(staged.explanation)):
            run.log_file(f"plots/{name}.png", image)
        models = _log_models(logger, run, staged, loaded := LoadedVersion.of(staged))
        if evaluation := description.evaluation:
            run.log_metrics(headline_metrics(evaluation))
            shared = {"encoder": description.encoder.name, **evaluation.boosting}
            if description.encoder.refitted:
                loaded = LoadedVersion(staged, scored_with, staged.champion)
            for score, folder in zip(evaluation.scores, candidates, strict=True):
                tags = identity | {"latentab.champion": str(score == evaluation.champion).lower()}
                with run.child(score.title, tags) as child:
                    own = description.config["model_settings"].get(score.model, {})
                    kind = {"model": score.model, "features": score.features}
                    child.log_settings({**kind, **shared, "model_settings": own})
                    model_id = logger.log(child, score.title, loaded, folder)
                    child.log_metrics(_metrics(score), model_id=model_id)
                children.append(ChildRun(**kind, run_id=child.id, model_uri=f"models:/{model_id}"))
    return _record(home, run, models, children)


def log_update(
    home: Path, description: Description, base: TrackingRecord, changed: VersionFolder | None
) -> TrackingRecord:
    """Log an update, before it is published. It keeps the models of the version before.

    They are logged again only if their files have ``changed``, as by a deletion.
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
        if description.made_by == "update":
            _log_input(run, description)
        models = dict(base.models)
        if changed:
            with logging_models(home, description, changed) as logger:
                models = _log_models(logger, run, changed, LoadedVersion.of(changed))
            for name, uri in models.items():
                if trained := _training_run(run.client, base.models[name]):
                    model_id = uri.removeprefix("models:/")
                    run.client.set_logged_model_tags(model_id, {_TRAINING_RUN: trained.id})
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
    names = ("lift", "stored_lift", "history_lift", "quick_lift", "last_time_lift")
    gains = {name: getattr(evaluation, name) for name in names}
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
    # MLflow shows a metric's latest point, which must be that of the weights that were kept.
    if losses := [point for point in points if point.key == "pretrain_validation_loss"]:
        stops_early = description.encoder.settings.get("patience")
        kept = min(point.value for point in losses) if stops_early else losses[-1].value
        points.append(Metric(losses[-1].key, kept, now + 1, losses[-1].step))
    run.client.log_batch(run.id, metrics=points)
    if weights := description.encoder.input_weights:
        rows = [[rank, *pair] for rank, pair in enumerate(weights.items(), 1)]
        table = {"columns": ["rank", "column", "weight"], "data": rows}
        run.client.log_dict(run.id, table, "input_weights.json")


def _log_input(run: Run, description: Description) -> None:
    data, types = description.data, description.types
    names = description.columns.source[:_MAX_COLUMNS]
    schema = {"mlflow_colspec": [{"name": n, "type": _column_type(types[n])} for n in names]}
    name = table_name(place) if is_database(place := data.location) else PurePosixPath(place).name
    dataset = Dataset(
        name=(name or description.name)[:_MAX_NAME],
        digest=data.fingerprint[:16],
        source_type=urlsplit(data.location).scheme or "local",
        source=json.dumps({"uri": data.location}),
        schema=json.dumps(schema),
        profile=json.dumps({"num_rows": data.n_rows}),
    )
    context = InputTag(
        "mlflow.data.context", "training" if description.made_by == "run" else "update"
    )
    run.client.log_inputs(run.id, [DatasetInput(dataset, [context])])


def _column_type(dtype: str) -> str:
    """Return MLflow's name for a polars type."""
    return next((name for start, name in _TYPES.items() if dtype.startswith(start)), "any")


def _log_models(
    logger: ModelLogger, run: Run, files: VersionFolder, loaded: LoadedVersion
) -> dict[str, str]:
    folders = {"encoder": None} | ({"champion": files.champion} if files.champion.exists() else {})
    return {name: f"models:/{logger.log(run, name, loaded, own)}" for name, own in folders.items()}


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
