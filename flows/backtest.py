"""The flow that trains afresh at successive dates, and scores the period after each."""

from functools import partial
from itertools import starmap
from typing import Any

from latentab.config import load_config
from latentab.flows.secrets import flow
from latentab.pipeline.state.cluster import spreading
from latentab.pipeline.state.work import scratch_work, with_name
from latentab.places.home import find_home
from latentab.tasks.artifacts import showing_refusal


@flow("latentab-backtest")
def backtest_features(
    config: str | dict[str, Any], periods: int | None = None, home: str | None = None
) -> dict[str, Any]:
    """Publish nothing; return what ``latentab backtest --json`` prints.

    Args:
        config: The path of a YAML config, or the same settings as a mapping.
        periods: How many periods to score. By default 5, or as many as there is room for.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
    """
    from latentab.pipeline.steps.backtest import score_period
    from latentab.tasks import steps

    folder = find_home(home)
    settings = steps.for_retraining(with_name(load_config(config), folder))
    steps.check_backtest(settings, periods, folder)
    with scratch_work(folder, str(settings.name)) as work:
        snapshot = steps.take_snapshot(work, settings)
        with showing_refusal(work.name):
            steps.validate(snapshot, settings)
        planned = steps.plan_periods(snapshot, settings, periods)
        wanted = [period for period in planned if period.can_be_scored]
        seconds = settings.total_time_budget and settings.total_time_budget / len(wanted)
        pieces = [(period, seconds) for period in wanted]
        with spreading(settings.dask, folder, work.name) as spread:
            score = partial(score_period if spread else steps.score_period, snapshot, settings)
            scored = list((spread or starmap)(score, pieces))
            return steps.conclude_backtest(snapshot, settings, planned, scored)
