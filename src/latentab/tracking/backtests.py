"""A backtest in MLflow: one run, whose metrics have a step for each period."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from latentab.tracking.client import start_main_run


def log_backtest(
    home: Path, result: dict[str, Any], settings: Mapping[str, Any], plot: Figure, report: Path
) -> str:
    """Return the run's id."""
    name, metric = result["name"], result["metric"]
    tags = {
        "latentab.name": name,
        "latentab.backtest": str(len(result["periods"])),
        "latentab.verdict": result["verdict"],
        "mlflow.note.content": result["sentence"],
    }
    with start_main_run(home, name, f"{name} backtest", tags) as run:
        run.log_settings(settings)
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
