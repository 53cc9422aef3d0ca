"""The steps of an update as Prefect tasks."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from latentab.pipeline.steps import retain
from latentab.pipeline.update.order import P, R, refresh_overrides, update
from latentab.pipeline.update.stage import publish
from latentab.tasks.artifacts import show_update, showing_refusal
from latentab.tasks.policy import retried, single_try

__all__ = ["apply_retention", "refresh_overrides", "update_in_tasks"]
apply_retention = single_try(retain.apply_retention)


def update_in_tasks(
    home: Path,
    name: str,
    data: str,
    overrides: Mapping[str, Any],
    scheduled: bool = False,
    retry_steps: bool = True,
) -> dict[str, Any]:
    """Run an update with a task for each step, and show what it finds in Prefect's UI."""

    def as_task(function: Callable[P, R], /) -> Callable[P, R]:
        return (retried if retry_steps and function is not publish else single_try)(function)

    with showing_refusal(name):
        result = update(home, name, data, overrides, as_task, scheduled)
    if not result["skipped"]:
        show_update(result)
    return result
