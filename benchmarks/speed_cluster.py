"""``run --events`` in one process, and on Dask workers that share only an S3 server.

Run it with PYTHONPATH=tests, on Linux. The workers cannot see the home or the data.
"""

import argparse
import os
import resource
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from distributed import Client
from generated_log import write_tables
from harness import Record
from speed_scale import SETTINGS
from timing import LATENTAB, keep, run_command

import buckets
from latentab import FeatureStore
from support import free_port, running

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def cpu_seconds() -> float:
    """That of every process that this one has started, whether it has ended or not."""
    ended, total = resource.getrusage(resource.RUSAGE_CHILDREN), 0.0
    for child in psutil.Process().children(recursive=True):
        total += sum(child.cpu_times()[:4])
    return total + ended.ru_utime + ended.ru_stime


def kill_one_midway(client: Client, over: threading.Event) -> None:
    """Kill a worker that is busy, once some pieces are done."""
    processes, seen = client.run(os.getpid), set()
    while not over.wait(0.5):
        busy = {worker: tasks for worker, tasks in client.processing().items() if tasks}
        seen |= {task for tasks in busy.values() for task in tasks}
        if busy and len(seen) >= 8:
            return psutil.Process(processes[next(iter(busy))]).kill()


def measure(folder: Path, name: str, n_workers: int, kills: bool) -> tuple[Record, pl.DataFrame]:
    store, before, over = buckets.new_prefix(), cpu_seconds(), threading.Event()
    command = [
        *LATENTAB,
        "run",
        folder / "rows.parquet",
        "--events",
        folder / "lines",
        *SETTINGS[2:],
    ]
    command += ["--target", "y", "--id", "customer", "--time", "day", "--set", "pretrain.epochs=1"]
    with ExitStack() as stack:
        if n_workers:
            address = f"tcp://127.0.0.1:{(port := free_port())}"
            hiding = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', folder]
            worker = [*hiding, "env", "OMP_NUM_THREADS=1", "POLARS_MAX_THREADS=1", "dask", "worker"]
            worker += [address, "--no-nanny", "--nthreads", "1", "--memory-limit", "0"]
            for words in (["dask", "scheduler", "--port", str(port)], *[worker] * n_workers):
                stack.enter_context(running(words + LOOPBACK, folder / "dask.log"))
            client = stack.enter_context(Client(address, timeout=60))
            client.wait_for_workers(n_workers)
            command += ["--dask", address]
            if kills:
                threading.Thread(target=kill_one_midway, args=(client, over)).start()
                stack.callback(over.set)
        run = run_command(*command, "--store", store, "--home", folder / name, "--json")
        assert not n_workers or len(client.nthreads()) == n_workers - kills
    found = {"seconds": run["seconds"], "cpu_seconds": cpu_seconds() - before}
    return found, FeatureStore(store).read("rows").drop("_written_at").collect()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    n_events, runs, alone = parser.parse_args().events, {}, None
    cases = {"One process": (0, False), "Two workers": (2, False), "One of them killed": (2, True)}
    with tempfile.TemporaryDirectory() as scratch, buckets.s3_server(Path(scratch)) as endpoint:
        os.environ |= buckets.variables(endpoint)
        (folder := Path(scratch, "own")).mkdir()
        write_tables(folder, n_events)
        for name, case in cases.items():
            found, rows = measure(folder, name, *case)
            alone = rows if alone is None else alone
            learned = pl.col("^(emb|score)_.*$")
            assert rows.drop(learned).equals(alone.drop(learned))
            gaps = (rows.select(learned) - alone.select(learned)).to_numpy()
            runs[name] = found | {"difference": float(np.nanmax(np.abs(gaps)))}
            print(name, runs[name], flush=True)
    keep("cluster", {"events": n_events, "runs": runs})


if __name__ == "__main__":
    main()
