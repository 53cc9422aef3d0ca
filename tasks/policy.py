"""How every task is retried and resumed."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE

from latentab.errors import is_passing
from latentab.pipeline import journal
from latentab.pipeline.job import Job, log

RETRY_DELAYS = [2.0, 15.0]


def _worth_retrying(task: Any, task_run: Any, state: Any) -> bool:
    error = state.result(raise_on_failure=False)
    if passing := is_passing(error):
        log.warning("the %s step will be tried again: %s", task.name, error)
    return passing


# Prefect's default cache key hashes a task's inputs, which say nothing of the files behind them.
single_try = partial(task, cache_policy=NO_CACHE, persist_result=False)
retried = partial(
    single_try,
    retries=len(RETRY_DELAYS),
    retry_delay_seconds=RETRY_DELAYS,
    retry_condition_fn=_worth_retrying,
)


def resumable(work: Callable[..., None]) -> Task[..., None]:
    """A step of a job. It is skipped if an interrupted run of the same job had finished it."""

    @wraps(work)
    def run(job: Job, *arguments: Any, **named: Any) -> None:
        journal.once(job, work.__name__, partial(work, job, *arguments, **named))

    return retried(run)
