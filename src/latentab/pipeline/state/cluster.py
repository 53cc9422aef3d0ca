"""Spreading work over a Dask cluster, whose workers share the store's bucket or the home's disk."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any
from urllib.parse import urlsplit

from latentab.base.errors import InputError, require_extra
from latentab.feature_store.stores import Store
from latentab.pipeline.state.scratch import unique_name
from latentab.pipeline.state.work import Work, scratch_work
from latentab.places.home import STORE_VARIABLE, set_library_defaults
from latentab.places.paths import is_url
from latentab.runtime.memory import sharers
from latentab.runtime.spread import Spread, cluster

log = logging.getLogger("latentab")

_MAX_LOCAL_WORKERS = 8


@dataclass(frozen=True)
class _Job:
    """What a worker needs to know of the run that it works for."""

    work: Work
    store: str
    shelf_url: str | None
    n_on_a_machine: int


@dataclass
class _Guest:
    """What a worker keeps for a job."""

    folder: TemporaryDirectory[str]
    shelf: Any
    function: tuple[str, Callable[..., Any]] | None = None


_guests: dict[_Job, _Guest] = {}
_unpacking = Lock()


@contextmanager
def spreading(address: str | None, home: Path, name: str) -> Iterator[Spread | None]:
    """Let the steps in this block use a cluster. It connects now, so faults show early."""
    if address is None:
        yield None
        return
    require_extra("distributed", "dask", "--dask")
    from latentab.feature_store.remote import SCRATCH
    from latentab.pipeline.state.shipping import Shelf

    store = Store.of(home).holding(name).location.rstrip("/")
    is_apart = is_url(store) and address != "local"
    with scratch_work(home, name) as work, ExitStack() as stack:
        client = stack.enter_context(_connected(address))
        url = f"{store}/{name}/{SCRATCH}/{unique_name()}" if is_apart else None
        hosts = Counter(urlsplit(worker).hostname for worker in client.nthreads())
        job = _Job(work, store, url, max(hosts.values(), default=1))
        _check_workers(client, job)
        stack.callback((shelf := Shelf(work, job.shelf_url)).clear)
        stack.callback(client.run, _leave, job, on_error="ignore")
        stack.callback(cluster.reset, cluster.set(spread := partial(_spread, client, job, shelf)))
        yield spread


def _connected(address: str) -> Any:
    from dask.system import CPU_COUNT
    from distributed import Client

    local = {
        "n_workers": min(CPU_COUNT, _MAX_LOCAL_WORKERS),
        "threads_per_worker": 1,
        "memory_limit": 0,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    try:
        given = local if address == "local" else {"address": address, "timeout": 10}
        return Client(**given, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"--dask takes 'local' or an address such as tcp://host:8786, not {address!r}."
        ) from error
    except OSError as error:
        raise ConnectionError(f"cannot reach a Dask scheduler at {address}.") from error


def _check_workers(client: Any, job: _Job) -> None:
    n_workers = len(client.nthreads())
    log.info("Dask has %d workers%s", n_workers, "" if n_workers else " so far")
    sees = {} if job.shelf_url else client.run(Path.is_dir, job.work.folder)
    if blind := [worker for worker in sees if not sees[worker]]:
        raise InputError(
            f"the Dask worker {blind[0]} does not see the home, {job.work.home}. Put the store in "
            "a bucket, or share the home at the same path."
        )


def _spread(
    client: Any, job: _Job, shelf: Any, work: Callable[..., Any], pieces: Iterable[tuple[Any, ...]]
) -> Iterator[Any]:
    """The scheduler keeps what it was given, so it can run a lost worker's pieces again."""
    from latentab.pipeline.state.ordered import windowed

    shared = client.submit(bytes, shelf.pack(work), pure=False)
    name = unique_name()

    def submit(*piece: Any) -> Any:
        return client.submit(_call, job, name, shared, shelf.pack(piece), pure=False)

    for packed in windowed(submit, pieces, lambda: 2 * sum(client.nthreads().values())):
        yield shelf.unpack(packed, once=True)


def _call(job: _Job, name: str, shared: bytes, piece: bytes) -> bytes:
    """Runs on a worker."""
    set_library_defaults()
    from latentab.pipeline.state.shipping import Shelf

    os.environ[STORE_VARIABLE] = job.store
    sharers.set(job.n_on_a_machine)
    with _unpacking:
        if job not in _guests:
            folder = TemporaryDirectory(prefix="latentab-")
            own = replace(job.work, home=Path(folder.name), folder=Path(folder.name))
            _guests[job] = _Guest(folder, Shelf(own if job.shelf_url else job.work, job.shelf_url))
        if (guest := _guests[job]).function is None or guest.function[0] != name:
            guest.function = None  # so that two are never in memory
            guest.function = name, guest.shelf.unpack(shared)
        work, arguments = guest.function[1], guest.shelf.unpack(piece)
    return guest.shelf.pack(work(*arguments))


def _leave(job: _Job) -> None:
    with suppress(KeyError):
        _guests.pop(job).folder.cleanup()
