"""The flow that tries a list of values for any setting."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import starmap
from typing import Any

from latentab.config import load_config
from latentab.flows.secrets import flow
from latentab.pipeline.state.cluster import spreading
from latentab.pipeline.state.work import feature_set_of, scratch_work, with_name
from latentab.places.home import find_home
from latentab.tasks.artifacts import showing_refusal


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
    from latentab.pipeline.steps.sweep import score_point
    from latentab.tasks import steps

    folder, settings = find_home(home), load_config(config)
    planned, name = steps.plan_sweep(settings, vary, folder), feature_set_of(settings, folder).name
    points, works = [], deque[ExitStack]()

    def pieces() -> Iterator[tuple[Any, ...]]:
        for varied, point in planned:
            works.append(own := stack.enter_context(ExitStack()))
            point = with_name(point, folder)
            work = own.enter_context(scratch_work(folder, str(point.name)))
            snapshot = steps.take_snapshot(work, point)
            with showing_refusal(work.name):
                steps.validate(snapshot, point)
            yield varied, snapshot, point

    with ExitStack() as stack, spreading(settings.dask, folder, name) as spread:
        for scored in (spread or starmap)(score_point if spread else steps.score_point, pieces()):
            points.append(scored)
            works.popleft().close()
    return steps.conclude_sweep(folder, points)
