"""The steps that a sweep adds to those of a run: listing its points, and summing them up."""

import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from latentab.base.errors import InputError
from latentab.config import RunConfig, load_config
from latentab.feature_store.manifest import Score
from latentab.models.metrics import METRICS
from latentab.pipeline.request import check_request
from latentab.pipeline.state.scratch import discard, unique_name
from latentab.pipeline.state.work import feature_set_of
from latentab.pipeline.steps.derive import derive
from latentab.pipeline.steps.embed import embed
from latentab.pipeline.steps.prepare import prepare
from latentab.pipeline.steps.pretrain import pretrain
from latentab.pipeline.steps.snapshot import Snapshot
from latentab.pipeline.steps.split import split
from latentab.pipeline.steps.train import train
from latentab.places.home import create_home
from latentab.runtime.budget import allowing
from latentab.tracking.backend import open_experiment
from latentab.tracking.sweeps import Point, log_sweep

log = logging.getLogger("latentab")

MAX_POINTS = 200
# These settings either make scores incomparable, or matter only when a version is published.
_FIXED = (
    "name",
    "target",
    "label",
    "horizon",
    "every",
    "active",
    "task",
    "metric",
    "refit",
    "require_lift",
    "force",
    "dask",
)


def plan_sweep(
    config: RunConfig, vary: Mapping[str, Sequence[Any]], home: Path
) -> list[tuple[dict[str, Any], RunConfig]]:
    """Return every combination of the values with its config. All are checked before training."""
    if config.target is None:
        raise InputError("a sweep compares scores, so it needs --target.")
    for key, values in vary.items():
        if key in _FIXED:
            raise InputError(f"a sweep cannot vary {key}.")
        if not values or len({repr(value) for value in values}) < len(values):
            raise InputError(f"give {key} one or more values, each once.")
    if not vary or (n_points := np.prod([float(len(v)) for v in vary.values()])) > MAX_POINTS:
        raise InputError(
            f"a sweep has 1 to {MAX_POINTS} points, and this has {n_points if vary else 0:,.0f}."
        )
    base, points = config.model_dump(mode="json", exclude_defaults=True), []
    tasks = set()
    for values in product(*vary.values()):
        settings = dict(zip(vary, values, strict=True))
        points.append((settings, load_config(base, {"refit": False, **settings})))
        _, target = check_request(points[-1][1], home)
        tasks.add(target and target.task)
    if len(tasks) > 1:
        raise InputError(
            "these points infer different tasks, whose scores cannot be compared. Give --task."
        )
    create_home(home)
    # So that a fault in MLflow shows before training.
    open_experiment(home, feature_set_of(config, home).name)
    return points


def score_point(varied: dict[str, Any], snapshot: Snapshot, config: RunConfig) -> Point:
    snapshot = replace(
        snapshot, work=replace(snapshot.work, folder=snapshot.work.new_folder(unique_name()))
    )
    with allowing(config.total_time_budget):
        splits = split(table := derive(snapshot, config), config)
        encoder = pretrain(table, splits, prepare(table, splits, config), config)
        trained = train(table, splits, encoder, embed(table, splits, encoder, config), config)
    discard(snapshot.work.folder)
    settings = {**config.model_dump(mode="json"), "pretrain": encoder.record.settings}
    point = Point(varied, settings, trained.evaluation, encoder.record.epochs)
    metric, champion = point.evaluation.metric, point.evaluation.champion
    log.info(
        "%s: validation %s %.4f (%s)", point.title, metric, champion.validation, champion.title
    )
    return point


def conclude_sweep(home: Path, points: Sequence[Point]) -> dict[str, Any]:
    """Average over seeds, name the best settings on validation rows, and log it all to MLflow."""
    varied, metric = list(points[0].varied), METRICS[points[0].evaluation.metric]
    keys = [key for key in varied if key != "seed"] or varied
    repeats: dict[str, list[Point]] = {}
    for point in points:
        repeats.setdefault(repr([point.varied[key] for key in keys]), []).append(point)
    summary = [_summarise(each, keys) for each in repeats.values()]
    best = max(summary, key=lambda found: metric.sign * found["champion"]["validation"])
    result = {
        "name": points[0].config["name"],
        "varied": varied,
        "metric": metric.name,
        "summary": summary,
        "best": best["settings"],
    }
    plot = home / "sweeps" / f"{result['name']}-{uuid.uuid4().hex[:8]}.png"
    plot.parent.mkdir(exist_ok=True)
    return {**result, "plot": str(plot), "mlflow_run_id": log_sweep(home, result, points, plot)}


def _summarise(repeats: Sequence[Point], keys: Sequence[str]) -> dict[str, Any]:
    evaluations, by_title = [point.evaluation for point in repeats], dict[str, list[Score]]()
    for score in (score for evaluation in evaluations for score in evaluation.scores):
        by_title.setdefault(score.title, []).append(score)
    return {
        "settings": {key: repeats[0].varied[key] for key in keys},
        "n_seeds": len(repeats),
        "epochs": float(np.mean([point.epochs for point in repeats])),
        "scores": {title: _averaged(scores) for title, scores in by_title.items()},
        "champion": _averaged([evaluation.champion for evaluation in evaluations]),
        "lift": float(np.mean([evaluation.lift.value for evaluation in evaluations])),
    }


def _averaged(scores: Sequence[Score]) -> dict[str, float | None]:
    """Return the mean validation and test score, each with its standard error."""
    found: dict[str, float | None] = {}
    for part in ("validation", "test"):
        values = np.array([getattr(score, part) for score in scores])
        found[part] = float(values.mean())
        found[f"{part}_error"] = (
            float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else None
        )
    return found
