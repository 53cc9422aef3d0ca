"""The flows that train: from a raw table to a published version."""

from typing import Any

from prefect import flow
from prefect.states import Completed

from latentab.config import load_config
from latentab.data.target import Target
from latentab.home import find_home
from latentab.pipeline.job import Job, open_run
from latentab.tasks import steps
from latentab.tasks.cluster import spreading


@flow(name="latentab-run", persist_result=False)
def build_features(config: str | dict[str, Any], home: str | None = None) -> dict[str, Any]:
    """Learn, compare and publish a table's features; return what ``latentab run --json`` prints.

    Args:
        config: The path of a YAML config, or the same settings as a mapping.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
    """
    return _build(config, home, with_history=False)


@flow(name="latentab-retrain", persist_result=False)
def retrain_features(config: str | dict[str, Any], home: str | None = None) -> dict[str, Any]:
    """As ``build_features``, on the current version's rows together with the config's data.

    Args:
        config: The path of a YAML config, or the same settings as a mapping.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
    """
    return _build(config, home, with_history=True)


def learn_and_compare(job: Job, target: Target | None) -> None:
    steps.validate(job)
    steps.derive(job)
    steps.split(job, target)
    steps.prepare(job, target)
    steps.pretrain(job, target)
    steps.embed(job)
    if target is not None:
        steps.train(job, target)


def _build(config: str | dict[str, Any], home: str | None, with_history: bool) -> Any:
    with open_run(load_config(config), find_home(home)) as job:
        target = steps.start(job, with_history)
        if (number := steps.find_unchanged(job)) is not None:
            return Completed(name="Unchanged", data=steps.announce(job, number, skipped=True))
        with spreading(job.config.dask, job.home):
            learn_and_compare(job, target)
            if target is not None and job.config.refit:
                steps.refit(job, target)
                steps.embed_again(job)
                steps.refit_champion(job, target)
        steps.decide(job, target)
        steps.log(job, target)
        result = steps.announce(job, steps.publish(job), skipped=False)
    if result["promotion"]["promoted"]:
        return result
    return Completed(name="Held", message=result["promotion"]["reason"], data=result)
