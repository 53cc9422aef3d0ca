"""The steps as tasks. Each imports its step on use, so that loading a flow is quick."""

from functools import partial
from pathlib import Path
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from latentab.config import RunConfig
from latentab.data.target import Target
from latentab.pipeline.job import Job

# Prefect's default cache key hashes a task's inputs, which say nothing of the files behind them.
step = partial(task, cache_policy=NO_CACHE, persist_result=False)


@step
def validate(job: Job) -> Target | None:
    from latentab.pipeline import intake
    from latentab.tracking.backend import open_experiment

    target = intake.validate(job)
    open_experiment(job.home, job.feature_set.path.name)  # fail before training, if it will fail
    return target


@step
def derive(job: Job) -> None:
    from latentab.pipeline import deriving

    deriving.derive(job)


@step
def split(job: Job, target: Target | None) -> None:
    from latentab.pipeline import ledger

    ledger.split(job, target)


@step
def prepare(job: Job, target: Target | None) -> None:
    from latentab.pipeline import training

    training.prepare(job, target)


@step
def pretrain(job: Job, target: Target | None) -> None:
    from latentab.pipeline import training

    training.pretrain(job, target)


@step
def embed(job: Job) -> None:
    from latentab.pipeline import embedding

    embedding.embed(job)


@step
def train(job: Job, target: Target) -> None:
    from latentab.pipeline import comparing

    comparing.train(job, target)


@step
def refit(job: Job, target: Target) -> None:
    from latentab.pipeline import comparing, embedding, training

    training.refit(job, target)
    embedding.embed(job)
    comparing.refit_champion(job, target)


@step
def log(job: Job, target: Target | None) -> None:
    from latentab.pipeline import recording

    recording.log_to_mlflow(job, target)


@step
def publish(job: Job) -> dict[str, Any]:
    from latentab.pipeline import recording

    return recording.publish(job)


@step
def plan_sweep(
    config: RunConfig, vary: dict[str, list[Any]], home: Path
) -> list[tuple[dict[str, Any], RunConfig]]:
    from latentab.pipeline import sweeping

    return sweeping.plan(config, vary, home)


@step
def score_point(job: Job, settings: dict[str, Any]) -> dict[str, Any]:
    from latentab.pipeline import sweeping

    return sweeping.score_point(job, settings)


@step
def log_sweep(home: Path, points: list[dict[str, Any]]) -> dict[str, Any]:
    from latentab.pipeline import sweeping

    return sweeping.conclude(home, points)
