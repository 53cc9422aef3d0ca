"""The flow that tries a list of values for any setting."""

from typing import Any

from prefect import flow

from latentab.config import load_config
from latentab.flows.build import learn_and_compare
from latentab.home import find_home
from latentab.pipeline.job import open_job
from latentab.tasks import steps


@flow(name="latentab-sweep", persist_result=False)
def sweep_settings(
    config: str | dict[str, Any], vary: dict[str, list[Any]], home: str | None = None
) -> dict[str, Any]:
    """Score every combination of values; return what ``latentab sweep --json`` prints.

    Args:
        config: The path of a YAML config, or the same settings as a mapping.
        vary: The values for each setting, such as ``{"pretrain.corruption_ratio": [0, 0.3]}``.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
    """
    folder, points = find_home(home), []
    for settings, each in steps.plan_sweep(load_config(config), vary, folder):
        with open_job(each, folder) as job:
            learn_and_compare(job, steps.start(job))
            points.append(steps.score_point(job, settings))
    return steps.log_sweep(folder, points)
