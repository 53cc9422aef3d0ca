"""Connecting to a Dask cluster whose workers can see the home."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from latentab.base.errors import InputError, require_extra
from latentab.places.home import create_home

log = logging.getLogger("latentab")
# Each worker may hold the whole memory budget.
_MAX_LOCAL_WORKERS = 8


@contextmanager
def connected(address: str, home: Path) -> Iterator[Any]:
    """Yield a ``distributed.Client``, for work that is not a Prefect task."""
    require_extra("distributed", "dask", "--dask")
    from distributed import Client

    with ExitStack() as stack:
        with explaining_connection(address):
            given = local_cluster() if address == "local" else {"address": address, "timeout": 10}
            client = stack.enter_context(Client(**given, set_as_default=False))
        check_workers(client, home)
        yield client


def local_cluster() -> dict[str, Any]:
    """Return the arguments of a ``LocalCluster`` that listens only on this machine."""
    from dask.system import CPU_COUNT

    return {
        "n_workers": min(CPU_COUNT, _MAX_LOCAL_WORKERS),
        "threads_per_worker": 1,
        "memory_limit": 0,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }


@contextmanager
def explaining_connection(address: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise InputError(
            f"--dask takes 'local' or an address such as tcp://host:8786, not {address!r}."
        ) from error
    except OSError as error:
        raise ConnectionError(f"cannot reach a Dask scheduler at {address}.") from error


def check_workers(client: Any, home: Path) -> None:
    n_workers = len(client.nthreads())
    log.info("Dask has %d workers%s", n_workers, "" if n_workers else " so far")
    create_home(home)
    if blind := [worker for worker, sees in client.run(Path.is_dir, home).items() if not sees]:
        raise InputError(f"the Dask worker {blind[0]} must see the home at the same path, {home}.")
