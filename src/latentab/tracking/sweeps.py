"""A sweep in MLflow: one parent run with the plot, and a child run for each point."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latentab.feature_store.manifest import Evaluation
from latentab.report.plots import plot_sweep
from latentab.tracking.client import start_main_run
from latentab.tracking.runs import headline_metrics

_MAX_NAME = 200


@dataclass(frozen=True)
class Point:
    """The result of one combination of a sweep's values."""

    varied: dict[str, Any]
    config: dict[str, Any]
    evaluation: Evaluation
    epochs: float

    @property
    def title(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.varied.items())


def log_sweep(home: Path, result: dict[str, Any], points: Sequence[Point], plot: Path) -> str:
    """Log the sweep, write its plot to ``plot``, and return the parent run's id."""
    name, varied = result["name"], result["varied"]
    title = f"{name} sweep of {', '.join(varied)}"[:_MAX_NAME]
    tags = {"latentab.name": name, "latentab.sweep": ",".join(varied)}
    with start_main_run(home, name, title, tags) as run:
        run.client.log_dict(run.id, result, "sweep.json")
        keys = list(result["summary"][0]["settings"])
        figure = plot_sweep(result["summary"], keys, result["metric"])
        figure.savefig(plot)
        run.client.log_figure(run.id, figure, "sweep.png")
        for point in points:
            tags = {"latentab.name": name, "latentab.verdict": point.evaluation.verdict}
            with run.child(point.title[:_MAX_NAME], tags) as child:
                child.log_settings(point.config)
                child.log_metrics(headline_metrics(point.evaluation) | _scores(point.evaluation))
    return run.id


def _scores(evaluation: Evaluation) -> dict[str, float]:
    return {
        re.sub(r"[^\w.-]", "_", f"{split}_{evaluation.metric}.{s.model}.{s.features}"): value
        for s in evaluation.scores
        for split, value in (("validation", s.validation), ("test", s.test))
    }
