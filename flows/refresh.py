"""The frequent flow: embed what is new, and act on drift."""

from typing import Any

from prefect import flow
from prefect.deployments import run_deployment
from prefect.states import Completed, Failed

from latentab.config import load_config
from latentab.errors import BlockedError
from latentab.flows.build import retrain_features
from latentab.home import find_home
from latentab.pipeline.job import feature_set_of
from latentab.tasks import steps


@flow(name="latentab-refresh", persist_result=False)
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
    settings, folder = load_config(config), find_home(home)
    feature_set = feature_set_of(settings, folder)
    if feature_set.current() is None:
        return retrain_features(config, str(folder))
    try:
        result = steps.refresh(settings, folder, feature_set.path.name)
    except BlockedError as error:
        return Failed(name="Blocked", message=str(error), data=error)
    if result["retrain"] and retrain_deployment:
        run_deployment(retrain_deployment, timeout=0, as_subflow=False)
    elif result["retrain"]:
        retrain_features(config, str(folder))
    return Completed(name="Unchanged", data=result) if result["skipped"] else result
