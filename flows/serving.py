"""Deploy the scheduled flows, and run them on their schedules from this process."""

import logging
from collections.abc import Mapping
from pathlib import Path

from prefect import Flow, serve
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from latentab.flows.build import retrain_features
from latentab.flows.recovery import crash_abandoned_runs
from latentab.flows.refresh import refresh_features
from latentab.flows.score import score_entities

log = logging.getLogger("latentab")


def serve_deployments(
    name: str, config: Path, home: Path, crons: Mapping[str, str | None], timezone: str
) -> None:
    """Serve the flows of the feature set ``name`` until interrupted. ``crons`` is by flow.

    Each flow has one run at a time. After an outage, one of the missed runs goes ahead and the rest
    are cancelled. The caller must be the only process that serves this feature set, because any
    run that Prefect still shows as in progress is taken to have been killed.
    """
    for served in (refresh_features, retrain_features, score_entities):
        for run in crash_abandoned_runs(f"{served.name}/{name}"):
            log.warning("the run %s of %s was killed; it is now marked Crashed.", run, served.name)
    parameters = {"config": str(config), "home": str(home)}
    on_drift = {"retrain_deployment": f"{retrain_features.name}/{name}"}
    one_at_a_time = ConcurrencyLimitConfig(
        limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
    )
    wanted: list[tuple[Flow, str | None, dict[str, str]]] = [
        (refresh_features, crons["refresh"], on_drift),
        (retrain_features, crons["retrain"], {}),
        *[(score_entities, crons["score"], on_drift)] * bool(crons["score"]),
    ]
    deployments = [
        served.to_deployment(
            name,
            schedule=Cron(when, timezone=timezone) if when else None,
            parameters=parameters | extra,
            concurrency_limit=None if served is retrain_features else one_at_a_time,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for served, when, extra in wanted
    ]
    serve(*deployments, print_starting_message=False)  # type: ignore[arg-type]
