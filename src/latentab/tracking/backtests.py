"""A backtest in MLflow: one run, whose metrics have a step for each period."""

import hashlib
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from latentab.config import Roles
from latentab.tracking.client import start_main_run

QUESTION_TAG = "latentab.question"


def question_digest(config: Roles) -> str:
    """Equal for two configs if a row would get the same label under both."""
    asked = repr((config.target, (config.label or "").split(), config.horizon))
    return hashlib.sha256(asked.encode()).hexdigest()[:16]


def log_backtest(
    home: Path, result: dict[str, Any], config: Roles, plot: Figure, report: Path
) -> str:
    """Return the run's id."""
    name, metric = result["name"], result["metric"]
    tags = {
        "latentab.name": name,
        "latentab.backtest": str(len(result["periods"])),
        "latentab.metric": metric,
        QUESTION_TAG: question_digest(config),
        "latentab.verdict": result["verdict"],
        "mlflow.note.content": result["sentence"],
    }
    with start_main_run(home, name, f"{name} backtest", tags) as run:
        run.log_settings(config.model_dump(mode="json"))
        for step, period in enumerate(result["periods"]):
            if period["score"] is not None:
                scores = {metric: period["score"], f"baseline_{metric}": period["baseline"]}
                run.log_metrics({f"period_{key}": value for key, value in scores.items()}, step)
        overall = {
            f"backtest_{title}_{end}".removesuffix("_value"): value
            for title, key in ((metric, "score"), ("gain", "gain"))
            for end, value in result[key].items()
            if value is not None
        }
        run.log_metrics(overall | {f"backtest_baseline_{metric}": result["baseline"]["value"]})
        run.client.log_dict(run.id, result, "backtest.json")
        run.client.log_figure(run.id, plot, "backtest.png")
        run.log_file("report.html", report.read_bytes())
    return run.id
