"""Which faults a task is tried again for."""

import logging
from functools import partial
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from latentab.base.errors import is_passing

log = logging.getLogger("latentab")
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
