"""The flow that tries a list of values for any setting."""

from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from latentab.config import RunConfig, load_config
from latentab.flows.build import learn
from latentab.flows.secrets import flow
from latentab.pipeline.state.work import scratch_work, with_name
from latentab.places.home import find_home
from latentab.runtime.budget import allowing
from latentab.tasks.cluster import spreading

if TYPE_CHECKING:
    from latentab.tracking.sweeps import Point


@flow("latentab-sweep")
def sweep_settings(
    config: str | dict[str, Any], vary: dict[str, list[Any]], home: str | None = None
) -> dict[str, Any]:
    """Score every combination of values; return what ``latentab sweep --json`` prints.

    Args:
        config: The path of a YAML config, or the same settings as a mapping.
        vary: The values for each setting, such as ``{"pretrain.corruption_ratio": [0, 0.3]}``.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
    """
    from latentab.tasks import steps

    folder, settings = find_home(home), load_config(config)
    planned = [(*point, folder) for point in steps.plan_sweep(settings, vary, folder)]
    with spreading(settings.dask, folder) as spread:
        points = list((spread or starmap)(sweep_point, planned))
    return steps.conclude_sweep(folder, points)


def sweep_point(varied: dict[str, Any], config: RunConfig, home: Path) -> "Point":
    from latentab.tasks import steps

    config = with_name(config, home)
    with allowing(config.total_time_budget), scratch_work(home, str(config.name)) as work:
        learned = learn(steps.take_snapshot(work, config), config)
        assert learned.trained is not None
        return steps.score_point(varied, learned.encoder, learned.trained, config)
