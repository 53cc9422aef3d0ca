"""A sweep in MLflow: one parent run with the plot, and a child run for each point."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mlflow

from latentab.report.plots import plot_sweep
from latentab.tracking.backend import open_experiment
from latentab.tracking.runs import headline_metrics, parameters, parent_run, using


def log_sweep(
    home: Path, result: dict[str, Any], points: Sequence[dict[str, Any]], plot: Path
) -> str:
    """Return the parent's id. The plot is also written to ``plot``."""
    experiment, varied = open_experiment(home, result["name"]), result["varied"]
    with (
        using(home),
        parent_run(experiment, f"{result['name']} sweep of {', '.join(varied)}"[:200]) as parent,
    ):
        mlflow.set_tags({"latentab.name": result["name"], "latentab.sweep": ",".join(varied)})
        mlflow.log_dict(result, "sweep.json")
        keys = list(result["summary"][0]["settings"])
        figure = plot_sweep(result["summary"], keys, result["metric"])
        figure.savefig(plot)
        mlflow.log_figure(figure, "sweep.png")
        for point in points:
            name = ", ".join(f"{key}={value}" for key, value in point["settings"].items())[:200]
            with mlflow.start_run(
                experiment_id=parent.info.experiment_id, run_name=name, nested=True
            ):
                evaluation = point["evaluation"]
                mlflow.log_params(dict(parameters(point["config"])))
                mlflow.set_tags(
                    {"latentab.name": result["name"], "latentab.verdict": evaluation["verdict"]}
                )
                each = {
                    re.sub(
                        r"[^\w.-]",
                        "_",
                        f"{split}_{result['metric']}.{score['model']}.{score['features']}",
                    ): score[split]
                    for score in evaluation["scores"]
                    for split in ("validation", "test")
                }
                mlflow.log_metrics(headline_metrics(evaluation) | each)
        return parent.info.run_id
