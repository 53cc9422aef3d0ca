"""The flow that tries a list of values for any setting."""

from itertools import starmap
from pathlib import Path
from typing import Any

from prefect import flow

from latentab.config import RunConfig, load_config
from latentab.flows.build import learn_and_compare
from latentab.home import find_home
from latentab.pipeline.job import open_job
from latentab.tasks import steps
from latentab.tasks.cluster import spreading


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
    folder, settings = find_home(home), load_config(config)
    planned = [(*point, folder) for point in steps.plan_sweep(settings, vary, folder)]
    with spreading(settings.dask, folder) as spread:
        points = list((spread or starmap)(sweep_point, planned))
    return steps.log_sweep(folder, points)


def sweep_point(settings: dict[str, Any], config: RunConfig, home: Path) -> dict[str, Any]:
    with open_job(config, home) as job:
        learn_and_compare(job, steps.start(job))
        return steps.score_point(job, settings)
