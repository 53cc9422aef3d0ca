import os
import shutil
import signal
import subprocess
from contextlib import ExitStack
from threading import Event, Thread

import polars as pl
import pytest
from distributed import Client
from polars.testing import assert_frame_equal

import buckets
from latentab import FeatureStore, InputError
from latentab.base.errors import check_format
from latentab.pipeline.commands import apply
from latentab.pipeline.state.cluster import spreading
from latentab.readers import source
from support import QUICK_FLAGS, customers, free_port, learned, running, table

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def cluster(tmp_path, bucket, home, monkeypatch):
    """A client of a real scheduler with two worker processes. The store is in a bucket.

    Where the system allows it, the workers see an empty folder in the place of the test's files.
    """
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    worker = ["dask", "worker", address, "--no-nanny", "--nthreads", "1", "--memory-limit", "0"]
    hiding = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path]
    if shutil.which("unshare") and not subprocess.call([*hiding, "true"]):
        worker = hiding + worker
    commands = (["dask", "scheduler", "--port", str(port)], worker, worker)
    with ExitStack() as stack:
        for position, command in enumerate(commands):
            stack.enter_context(running(command + LOOPBACK, tmp_path / f"dask-{position}.log"))
        client = stack.enter_context(Client(address, timeout=200, set_as_default=False))
        client.wait_for_workers(2, timeout=200)
        monkeypatch.setenv("LATENTAB_STORE", bucket)
        yield client


def kill_a_busy_worker(client, processes, over):
    while not over.wait(0.1):
        if busy := [worker for worker, tasks in client.processing().items() if tasks]:
            os.kill(processes[busy[0]], signal.SIGKILL)
            return


def test_a_cluster_gives_the_single_process_result_even_if_a_worker_is_killed(
    cli, cluster, bucket, write, job_file, home, tmp_path, monkeypatch
):
    monkeypatch.setattr(source, "_CELLS_PER_BATCH", 1)
    data, address = write(table(1200)), cluster.scheduler.address
    flags = ("--target", "y", "--id", "id", "--models", "lightgbm")
    alone = cli("run", data, *flags, "--name", "alone")
    Thread(
        target=kill_a_busy_worker, args=(cluster, cluster.run(os.getpid), over := Event())
    ).start()
    try:
        spread = cli("run", data, *flags, "--dask", address)
    finally:
        over.set()
    assert len(cluster.nthreads()) == 1

    one, many = (FeatureStore(home).read(name).collect() for name in ("alone", "shop"))
    assert len(cli("show", "shop")["data_files"]) == 5
    exact = [*table(1).columns, "_key", "_split", "_fold"]
    assert many[exact].equals(one[exact])
    assert learned(many) == pytest.approx(learned(one), abs=1e-5)
    assert [s["test"] for s in spread["scores"]] == pytest.approx(
        [s["test"] for s in alone["scores"]], abs=1e-3
    )

    def n_done():
        return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())

    monkeypatch.setattr(apply, "_ROWS_AT_ONCE", 500)
    n_before = n_done()
    for command in ("embed", "predict"):
        cli(command, "shop", data, "--out", here := tmp_path / "here.parquet")
        cli(command, "shop", data, "--out", there := tmp_path / "there.parquet", "--dask", address)
        assert_frame_equal(pl.read_parquet(there), pl.read_parquet(here), abs_tol=1e-6)
    assert n_done() >= n_before + 6

    vary = ("--vary", "pretrain.layers=3,1")
    swept = cli("sweep", data, *flags, *vary, *QUICK_FLAGS, "--dask", address)
    default, shallow = (point["champion"]["test"] for point in swept["summary"])
    assert default == pytest.approx(alone["champion"]["test"], abs=1e-3)
    assert shallow != default

    monkeypatch.setattr("latentab.inputs.segments.PART_ROWS", 500)
    monkeypatch.setattr("latentab.pipeline.state.shipping._SMALL_BYTES", 100)
    rows, lines = customers()
    steps = [{"kind": "history", "table": str(write(lines, "lines")), "functions": ["sum"]}]
    config = job_file(data=str(write(rows)), id="customer", time="day", derive=steps)
    results = []
    for name, more in (("one", ()), ("many", ("--dask", address))):
        cli("run", config, "--name", name, *more)
        scores = cli("backtest", config, "--name", name, "--periods", 1, *QUICK_FLAGS, *more)[
            "score"
        ]
        results.append((FeatureStore(home).read(name).collect().drop("_written_at"), scores))
    assert_frame_equal(results[0][0], results[1][0], abs_tol=1e-5)
    assert results[0][1] == pytest.approx(results[1][1], abs=1e-3)
    assert not [key for key in buckets.objects(bucket) if "/scratch/" in key]


def test_a_local_cluster_runs_pieces_in_other_processes_and_passes_errors_on(home, prefect_server):
    with spreading("local", home, "shop") as spread:
        assert os.getpid() not in list(spread(os.getpid, [(), ()]))
        rows = table(20_000)
        assert [found.equals(rows) for found in spread(pl.DataFrame.clone, [(rows,)])] == [True]
        with pytest.raises(InputError, match="format version 9"):
            list(spread(check_format, [("It", 9, 1)]))


def test_a_bad_address_is_named(home):
    with (
        pytest.raises(InputError, match="tcp://host:8786"),
        spreading("smoke://signal", home, "shop"),
    ):
        pass
