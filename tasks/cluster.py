"""Spreading work over a Dask cluster, each piece as a Prefect task of its own."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from latentab.errors import InputError, require_extra
from latentab.home import create_home
from latentab.pipeline.steps.spread import Spread, cluster
from latentab.tasks.policy import single_try

log = logging.getLogger("latentab")
# Each worker may hold the whole memory budget.
_MAX_LOCAL_WORKERS = 8


@contextmanager
def spreading(address: str | None, home: Path) -> Iterator[Spread | None]:
    """Let the steps in this block use a cluster. It connects now, so faults show early."""
    if address is None:
        yield None
        return
    require_extra("prefect_dask", "dask", "--dask")
    with _runner(address) as runner:
        try:
            n_workers = len(runner.client.nthreads())
        except (ValueError, TypeError) as error:
            raise InputError(
                f"--dask takes 'local' or an address such as tcp://host:8786, not {address!r}."
            ) from error
        except OSError as error:
            raise ConnectionError(f"cannot reach a Dask scheduler at {address}.") from error
        log.info("Dask has %d workers%s", n_workers, "" if n_workers else " so far")
        _check_shared(runner.client, home)
        token = cluster.set(spread := partial(_spread, runner))
        try:
            yield spread
        finally:
            cluster.reset(token)


def _runner(address: str) -> Any:
    from dask.system import CPU_COUNT
    from prefect_dask import DaskTaskRunner

    if address != "local":
        return DaskTaskRunner(address=address, client_kwargs={"timeout": 10})
    local = {
        "n_workers": min(CPU_COUNT, _MAX_LOCAL_WORKERS),
        "threads_per_worker": 1,
        "memory_limit": 0,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    return DaskTaskRunner(cluster_kwargs=local)


def _check_shared(client: Any, home: Path) -> None:
    create_home(home)
    if blind := [worker for worker, sees in client.run(Path.is_dir, home).items() if not sees]:
        raise InputError(f"the Dask worker {blind[0]} must see the home at the same path, {home}.")


def _spread(
    runner: Any, work: Callable[..., Any], pieces: Iterable[tuple[Any, ...]]
) -> Iterator[Any]:
    """Dask itself runs a lost worker's pieces again."""
    task = single_try(_call, name=work.__name__)
    futures = [runner.submit(task, {"work": work, "arguments": piece}) for piece in pieces]
    try:
        for future in futures:
            yield future.result()
    finally:
        runner.client.cancel([future.wrapped_future for future in futures])


def _call(work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return work(*arguments)
