"""The two scheduled deployments, served from this process."""

from pathlib import Path

from prefect import serve
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from latentab.flows.build import retrain_features
from latentab.flows.refresh import refresh_features


def serve_deployments(
    name: str, config: Path, home: Path, cron: str, retrain_cron: str | None, timezone: str
) -> None:
    """Until interrupted. After an outage one missed run goes ahead, and the rest are cancelled."""
    parameters = {"config": str(config), "home": str(home)}
    on_drift = {"retrain_deployment": f"{retrain_features.name}/{name}"}
    one_at_a_time = ConcurrencyLimitConfig(
        limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
    )
    deployments = [
        served.to_deployment(
            name,
            schedule=Cron(when, timezone=timezone) if when else None,
            parameters=parameters | extra,
            concurrency_limit=one_at_a_time,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for served, when, extra in (
            (refresh_features, cron, on_drift),
            (retrain_features, retrain_cron, {}),
        )
    ]
    serve(*deployments, print_starting_message=False)  # type: ignore[arg-type]
