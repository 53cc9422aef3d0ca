"""The flows that add rows without training: one update, and the scheduled refresh."""

import logging
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from prefect.deployments import run_deployment
from prefect.states import Completed, Failed

from latentab.base.errors import BlockedError
from latentab.config import load_config
from latentab.config.sections import RetentionSettings
from latentab.feature_store.layout import FeatureSet
from latentab.flows.build import retrain_features
from latentab.flows.secrets import flow
from latentab.pipeline.state.pending import Pending, changing_pending
from latentab.pipeline.state.work import feature_set_of
from latentab.places.home import find_home

log = logging.getLogger("latentab")


@flow("latentab-update")
def update_features(name: str, data: str, home: str, settings: dict[str, Any]) -> Any:
    """What ``latentab update`` runs where a Prefect server is configured."""
    from latentab.tasks.update_steps import update_in_tasks

    result = update_in_tasks(Path(home), name, data, settings)
    return Completed(name="Unchanged", data=result) if result["skipped"] else result


@flow("latentab-refresh")
def refresh_features(
    config: str | dict[str, Any], home: str | None = None, retrain_deployment: str | None = None
) -> Any:
    """Add new and changed rows with the frozen encoder; return what ``latentab update`` prints.

    Where there is no current version yet, this trains one.

    Args:
        config: The path of a YAML config, or the same settings as a mapping.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
        retrain_deployment: ``FLOW/NAME`` to start when drift calls for a retrain. Without it, the
            retrain is part of this run.
    """
    from latentab.tasks.update_steps import apply_retention, refresh_overrides, update_in_tasks

    settings, folder = load_config(config), find_home(home)
    feature_set = feature_set_of(settings, folder)
    if feature_set.current() is None:
        return retrain_features(config, str(folder))
    overrides = refresh_overrides(feature_set, settings)
    try:
        result = update_in_tasks(folder, feature_set.name, settings.data, overrides, scheduled=True)
    except BlockedError as error:
        return Failed(name="Blocked", message=str(error), data=error)
    if settings.retention != RetentionSettings():
        apply_retention(folder, feature_set, settings.retention)
    due = _retrain_is_due(feature_set, settings.monitor.retrain_cooldown)
    if due and retrain_deployment:
        run_deployment(retrain_deployment, timeout=0, as_subflow=False)
    if due:
        with changing_pending(feature_set) as pending:
            pending.retrain_started_at = datetime.now(UTC)
    if due and not retrain_deployment:
        retrain_features(config, str(folder))
    result |= {"retrain_started": due}
    return Completed(name="Unchanged", data=result) if result["skipped"] else result


def _retrain_is_due(feature_set: FeatureSet, cooldown: timedelta) -> bool:
    pending = Pending.of(feature_set)
    if pending.retrain_wanted and (end := pending.next_retrain(cooldown)):
        log.info(
            "A retrain is wanted, but monitor.retrain_cooldown allows none before %s",
            f"{end:%Y-%m-%d %H:%M} UTC",
        )
        return False
    return pending.retrain_wanted
