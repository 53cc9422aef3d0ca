"""The flow that refreshes a feature set, and then sends out its scores."""

from typing import Any

from prefect.states import Completed, Failed

from latentab.base.errors import BlockedError, SilentLogError
from latentab.config import load_config
from latentab.flows.refresh import refresh_features
from latentab.flows.secrets import flow
from latentab.places.home import find_home


@flow("latentab-score")
def score_entities(
    config: str | dict[str, Any],
    home: str | None = None,
    at: str | None = None,
    retrain_deployment: str | None = None,
) -> Any:
    """Refresh, and score every active entity; return what ``latentab score --json`` prints.

    Nothing is sent if the refresh is blocked or fails, or if a log has gone silent.

    Args:
        config: The path of a YAML config, or the same settings as a mapping.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
        at: For a question, the time as of which to score. By default, now.
        retrain_deployment: As for ``refresh_features``.
    """
    from latentab.tasks.scoring import check_scoring, send_scores

    settings, folder = load_config(config), find_home(home)
    if not settings.scoring.model_fields_set:
        return Completed(name="Skipped", message="The config has no 'scoring'.")
    check_scoring(settings, folder)
    try:
        refresh_features(config, str(folder), retrain_deployment)
        return send_scores(folder, settings, at)
    except (BlockedError, SilentLogError) as error:
        name = "Blocked" if isinstance(error, BlockedError) else "Silent"
        return Failed(name=name, message=str(error), data=error)
