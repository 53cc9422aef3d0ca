import os
import signal
from contextlib import ExitStack
from threading import Event, Thread

import polars as pl
import pytest
from distributed import Client
from polars.testing import assert_frame_equal

from latentab import FeatureStore, InputError
from latentab.base.errors import check_format
from latentab.pipeline.commands import apply
from latentab.readers import source
from latentab.tasks.cluster import spreading
from support import QUICK_FLAGS, free_port, learned, running, table

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def cluster(tmp_path):
    """A client of a real scheduler with two worker processes."""
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    worker = ["dask", "worker", address, "--no-nanny", "--nthreads", "1", "--memory-limit", "0"]
    commands = (["dask", "scheduler", "--port", str(port)], worker, worker)
    with ExitStack() as stack:
        for position, command in enumerate(commands):
            stack.enter_context(running(command + LOOPBACK, tmp_path / f"dask-{position}.log"))
        client = stack.enter_context(Client(address, timeout=200, set_as_default=False))
        client.wait_for_workers(2, timeout=200)
        yield client


def kill_a_busy_worker(client, processes, over):
    while not over.wait(0.1):
        if busy := [worker for worker, tasks in client.processing().items() if tasks]:
            os.kill(processes[busy[0]], signal.SIGKILL)
            return


def test_a_cluster_gives_the_single_process_result_even_if_a_worker_is_killed(
    cli, cluster, write, home, tmp_path, monkeypatch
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
    assert len(list(home.glob("store/shop/current/*"))) == 5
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


def test_a_local_cluster_runs_pieces_in_other_processes_and_passes_errors_on(home, prefect_server):
    with spreading("local", home) as spread:
        assert os.getpid() not in list(spread(os.getpid, [(), ()]))
        with pytest.raises(InputError, match="format version 9"):
            list(spread(check_format, [("It", 9, 1)]))


def test_a_bad_address_is_named(home):
    with pytest.raises(InputError, match="tcp://host:8786"), spreading("smoke://signal", home):
        pass
