"""Spreading work over a Dask cluster, each piece as a Prefect task of its own."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from latentab.base.errors import require_extra
from latentab.pipeline.state.cluster import check_workers, explaining_connection, local_cluster
from latentab.runtime.spread import Spread, cluster
from latentab.tasks.policy import single_try


@contextmanager
def spreading(address: str | None, home: Path) -> Iterator[Spread | None]:
    """Let the steps in this block use a cluster. It connects now, so faults show early."""
    if address is None:
        yield None
        return
    require_extra("prefect_dask", "dask", "--dask")
    with _runner(address) as runner:
        with explaining_connection(address):
            client = runner.client
        check_workers(client, home)
        token = cluster.set(spread := partial(_spread, runner))
        try:
            yield spread
        finally:
            cluster.reset(token)


def _runner(address: str) -> Any:
    from prefect_dask import DaskTaskRunner

    if address == "local":
        return DaskTaskRunner(cluster_kwargs=local_cluster())
    return DaskTaskRunner(address=address, client_kwargs={"timeout": 10})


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
