"""A sweep's points, and what is made of their scores. A sweep publishes nothing."""

import uuid
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from latentab.config import RunConfig, load_config
from latentab.errors import InputError
from latentab.models.metrics import METRICS
from latentab.pipeline.intake import check_request
from latentab.pipeline.job import Job, log

MAX_POINTS = 200
# Scores under different values of these cannot share an axis, or they act only on publishing.
_FIXED = ("name", "target", "task", "metric", "refit", "require_lift", "force", "dask")
Point = dict[str, Any]


def plan(
    config: RunConfig, vary: Mapping[str, Sequence[Any]], home: Path
) -> list[tuple[Point, RunConfig]]:
    """Every combination of the values, all checked before any is trained."""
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
    return points


def score_point(job: Job, settings: Point) -> Point:
    evaluation, encoder = job.read("evaluation"), job.read("encoder")
    champion, told = (
        evaluation["champion"],
        ", ".join(f"{key}={value}" for key, value in settings.items()),
    )
    log.info(
        "%s: validation %s %.4f (%s on %s)",
        told,
        evaluation["metric"],
        champion["validation"],
        champion["model"],
        champion["features"],
    )
    config = {**job.config.model_dump(mode="json"), "pretrain": encoder["settings"]}
    return {
        "settings": settings,
        "config": config,
        "evaluation": evaluation,
        "epochs": encoder["epochs"],
    }


def conclude(home: Path, points: Sequence[Point]) -> dict[str, Any]:
    """Average over seeds, name the best on validation rows, and log it all."""
    from latentab.tracking.sweeps import log_sweep

    varied, metric = list(points[0]["settings"]), METRICS[points[0]["evaluation"]["metric"]]
    keys = [key for key in varied if key != "seed"] or varied
    repeats: dict[str, list[Point]] = {}
    for point in points:
        repeats.setdefault(repr([point["settings"][key] for key in keys]), []).append(point)
    summary = [_summarise(each, keys) for each in repeats.values()]
    best = max(summary, key=lambda found: metric.sign * found["champion"]["validation"])
    result = {
        "name": points[0]["config"]["name"],
        "varied": varied,
        "metric": metric.name,
        "summary": summary,
        "best": best["settings"],
    }
    plot = home / "sweeps" / f"{result['name']}-{uuid.uuid4().hex[:8]}.png"
    plot.parent.mkdir(exist_ok=True)
    return {**result, "plot": str(plot), "mlflow_run_id": log_sweep(home, result, points, plot)}


def _summarise(repeats: Sequence[Point], keys: Sequence[str]) -> Point:
    def averaged(scores: Sequence[Point]) -> Point:
        found: Point = {}
        for split in ("validation", "test"):
            values = np.array([score[split] for score in scores])
            found[split] = float(values.mean())
            found[f"{split}_error"] = (
                float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else None
            )
        return found

    evaluations, by_name = [point["evaluation"] for point in repeats], dict[str, list[Point]]()
    for score in (score for evaluation in evaluations for score in evaluation["scores"]):
        by_name.setdefault("{model} on {features}".format(**score), []).append(score)
    return {
        "settings": {key: repeats[0]["settings"][key] for key in keys},
        "n_seeds": len(repeats),
        "epochs": float(np.mean([point["epochs"] for point in repeats])),
        "scores": {name: averaged(scores) for name, scores in by_name.items()},
        "champion": averaged([evaluation["champion"] for evaluation in evaluations]),
        "lift": float(np.mean([evaluation["lift"]["value"] for evaluation in evaluations])),
    }
