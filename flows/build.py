"""The main flow: from a raw table to a published version."""

from typing import Any

from prefect import flow

from latentab.config import load_config
from latentab.data.target import Target
from latentab.home import find_home
from latentab.pipeline.job import Job, open_job
from latentab.tasks import steps


@flow(name="latentab-run", persist_result=False)
def build_features(config: str | dict[str, Any], home: str | None = None) -> dict[str, Any]:
    """Learn, compare and publish a table's features; return what ``latentab run --json`` prints.

    Args:
        config: The path of a YAML config, or the same settings as a mapping.
        home: The home folder. By default ``LATENTAB_HOME``, else ``./latentab-home``.
    """
    with open_job(load_config(config), find_home(home)) as job:
        target = learn_and_compare(job)
        if target is not None and job.config.refit:
            steps.refit(job, target)
        steps.log(job, target)
        return steps.publish(job)


def learn_and_compare(job: Job) -> Target | None:
    target = steps.validate(job)
    steps.derive(job)
    steps.split(job, target)
    steps.prepare(job, target)
    steps.pretrain(job, target)
    steps.embed(job)
    if target is not None:
        steps.train(job, target)
    return target
