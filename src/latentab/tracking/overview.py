"""The top of an experiment's pages: the current verdict, and links to the tables behind it.

MLflow's UI opens on a table with no metrics, so the links lead to views that it keeps as tags.
"""

import json
from pathlib import Path
from typing import Any

from latentab.feature_store.manifest import Evaluation, Manifest
from latentab.report.numbers import change, signed
from latentab.tracking.backend import open_client, open_experiment

_NOTE, _WRITTEN = "mlflow.note.content", "mlflow.latentab.note"


def describe_current(home: Path, manifest: Manifest) -> None:
    """Write the experiment's description, unless someone has edited it."""
    experiment, client = open_experiment(home, manifest.name), open_client(home)
    number, evaluation = manifest.version, manifest.evaluation
    note, tags = f"Current: v{number}", {}
    if evaluation:
        links = []
        for key, (title, view) in _views(manifest.encoder_version, evaluation.metric).items():
            tags[f"mlflow.sharedViewState.{key}"] = json.dumps(view)
            query = f"workflowType=machine_learning&viewStateShareKey={key}"
            links.append(f"[{title}](#/experiments/{experiment}/runs?{query})")
        note = " · ".join([note, _verdict(evaluation), *links])
    before = client.get_experiment(experiment).tags
    if before.get(_NOTE, "") in ("", note, before.get(_WRITTEN)):
        tags |= {_NOTE: note, _WRITTEN: note}
    for key, value in tags.items():
        if before.get(key) != value:
            client.set_experiment_tag(experiment, key, value)


def landing_page(home: Path) -> str:
    """Return where the UI should open: the latest feature set's runs.

    MLflow's own front page leads to traces, which latentab does not make.
    """
    client = open_client(home)
    experiments = [found.experiment_id for found in client.search_experiments()]
    runs = client.search_runs(experiments, "tags.latentab.name LIKE '%'", max_results=1)
    page = f"experiments/{runs[0].info.experiment_id}/runs" if runs else "experiments"
    return f"#/{page}?workflowType=machine_learning"


def _verdict(evaluation: Evaluation) -> str:
    """Shorter than the run's sentence, since the page shows one line."""
    verdict, metric, lift = evaluation.verdict, evaluation.metric, evaluation.lift
    interval = (
        ""
        if lift.low is None or lift.high is None
        else f" ({signed(lift.low)} to {signed(lift.high)})"
    )
    return f"**{verdict}**: {metric} {change(lift.value)}{interval}"


def _views(trained_as: int, metric: str) -> dict[str, tuple[str, dict[str, Any]]]:
    score = f"test_{metric}"
    candidates = _view(
        f"tags.latentab.version = '{trained_as}' and tags.latentab.champion LIKE '%'",
        ["gain_over_raw", "gain_low", "gain_high", score],
        "latentab.champion",
    )
    versions = _view(
        "tags.latentab.verdict LIKE '%' and tags.latentab.version LIKE '%'",
        ["lift", "lift_low", "lift_high", "stored_lift", score],
        "latentab.verdict",
    )
    by_gain = {"orderByKey": "metrics.`gain_over_raw`", "orderByAsc": False}
    return {
        "latentab-models": ("Compare models", candidates | by_gain),
        "latentab-versions": ("Compare versions", versions),
    }


def _view(runs: str, metrics: list[str], tag: str) -> dict[str, Any]:
    return {
        "searchFilter": runs,
        "selectedColumns": [*(f"metrics.`{name}`" for name in metrics), f"tags.`{tag}`"],
    }
