"""The steps as tasks. Each imports its step on use, so that loading a flow is quick."""

from pathlib import Path
from typing import Any

from latentab.config import RunConfig
from latentab.data.target import Target
from latentab.errors import InputError
from latentab.pipeline.job import Job
from latentab.tasks.artifacts import show_refusal, show_update, show_version
from latentab.tasks.cluster import current_spread
from latentab.tasks.policy import resumable, retried, single_try


@retried
def start(job: Job, with_history: bool = False) -> Target | None:
    from latentab.pipeline import starting
    from latentab.tracking.backend import open_experiment

    target = starting.start(job, with_history)
    open_experiment(job.home, job.feature_set.path.name)  # fail before training, if it will fail
    return target


@retried
def find_unchanged(job: Job) -> int | None:
    from latentab.pipeline import starting

    return starting.unchanged_version(job)


@resumable
def validate(job: Job) -> None:
    from latentab.pipeline import intake

    try:
        intake.validate_snapshot(job, training=True)
    except InputError as error:
        show_refusal(job.feature_set.path.name, error)
        raise


@resumable
def derive(job: Job) -> None:
    from latentab.pipeline import deriving

    deriving.derive(job)


@resumable
def split(job: Job, target: Target | None) -> None:
    from latentab.pipeline import ledger

    ledger.split(job, target)


@resumable
def prepare(job: Job, target: Target | None) -> None:
    from latentab.pipeline import training

    training.prepare(job, target)


@resumable
def pretrain(job: Job, target: Target | None) -> None:
    from latentab.pipeline import training

    training.pretrain(job, target)


@resumable
def embed(job: Job) -> None:
    from latentab.pipeline import embedding

    embedding.embed(job, current_spread())


@resumable
def train(job: Job, target: Target) -> None:
    from latentab.pipeline import comparing

    comparing.train(job, target, current_spread())


@resumable
def refit(job: Job, target: Target) -> None:
    from latentab.pipeline import training

    training.refit(job, target)


@resumable
def embed_again(job: Job) -> None:
    from latentab.pipeline import embedding

    embedding.embed(job, current_spread())


@resumable
def refit_champion(job: Job, target: Target) -> None:
    from latentab.pipeline import comparing

    comparing.refit_champion(job, target)


@resumable
def decide(job: Job, target: Target | None) -> None:
    from latentab.pipeline import gate

    gate.decide(job, target)


@resumable
def log(job: Job, target: Target | None) -> None:
    from latentab.pipeline import recording

    recording.log_to_mlflow(job, target)


@single_try
def publish(job: Job) -> int:
    from latentab.pipeline import recording

    return recording.publish(job)


@retried
def announce(job: Job, number: int, skipped: bool) -> dict[str, Any]:
    from latentab.pipeline import releasing

    result = {**releasing.announce(job.home, job.feature_set, number), "skipped": skipped}
    if not skipped:
        show_version(result)
    return result


@retried
def refresh(config: RunConfig, home: Path, name: str) -> dict[str, Any]:
    from latentab.pipeline import updating

    return show_update(name, lambda: updating.refresh(home, name, config))


@retried
def plan_sweep(
    config: RunConfig, vary: dict[str, list[Any]], home: Path
) -> list[tuple[dict[str, Any], RunConfig]]:
    from latentab.pipeline import sweeping

    return sweeping.plan(config, vary, home)


@retried
def score_point(job: Job, settings: dict[str, Any]) -> dict[str, Any]:
    from latentab.pipeline import sweeping

    return sweeping.score_point(job, settings)


@retried
def log_sweep(home: Path, points: list[dict[str, Any]]) -> dict[str, Any]:
    from latentab.pipeline import sweeping

    return sweeping.conclude(home, points)
