"""Kills, a full disk and writers at once: ``current`` always reads whole."""

import multiprocessing
import random
import signal

import polars as pl
import pytest

import children
from latentab import FeatureStore
from latentab.feature_store.checking import verify
from latentab.feature_store.layout import FeatureSet
from stores import current, publish
from support import table


@pytest.fixture(scope="module")
def processes():
    """Children fork from a process that has the libraries loaded, and no threads yet."""
    context = multiprocessing.get_context("forkserver")
    ours = ("pipeline.update.order",)
    stores = (f"mlflow.store.{kind}.sqlalchemy_store" for kind in ("tracking", "model_registry"))
    context.set_forkserver_preload([*(f"latentab.{name}" for name in ours), *stores])
    return context


@pytest.fixture
def run_child(processes):
    def run(target, *arguments):
        (process := processes.Process(target=target, args=arguments)).start()
        process.join()
        return process.exitcode

    return run


def assert_sound(home, name):
    feature_set = FeatureSet.named(home, name)
    assert verify(feature_set, feature_set.numbers()) == []


@pytest.mark.parametrize(("action", "n_points"), [("publish", 18), ("gc", 12)])
def test_a_kill_leaves_the_old_version_or_the_new(home, processes, run_child, action, n_points):
    def attempt(point):
        for _ in range(3):
            publish(home, -1)
        counter = processes.Value("i", 0, lock=False)
        return run_child(children.die_during, action, home, point, point, counter), counter.value

    status, n_changes = attempt(0)
    assert status == 0
    for point in random.Random(0).sample(range(1, n_changes + 1), n_points):
        assert attempt(point)[0] == -signal.SIGKILL
        assert current(home) in ([-1, -1], [point, point])
        assert_sound(home, "t")
        children.act(action, home, 99)
        assert current(home) == ([99, 99] if action == "publish" else [-1, -1])
        assert not list((home / "store" / "t").glob(".*/"))


def test_a_killed_update_is_completed_by_the_next(shop, home, read, write, processes, run_child):
    def attempt(point, seed):
        rows = write(pl.concat([table(3, seed), table()[0].with_columns(x=float(seed))]))
        counter = processes.Value("i", 0, lock=False)
        status = run_child(children.die_during, "update", home, rows, point, counter)
        return status, counter.value, rows

    children.act("update", home, write(table(3, seed=1)))  # it also sets MLflow up
    status, n_changes, _ = attempt(0, seed=2)
    assert status == 0
    outcomes = set()
    # Not the very last, which a version with one file fewer does not reach.
    for seed, point in enumerate(random.Random(0).sample(range(1, n_changes - 4), 20), 3):
        before = len(read())
        status, _, rows = attempt(point, seed)
        assert status == -signal.SIGKILL
        plain = pl.read_parquet(home / "store" / "shop" / "current" / "*.parquet")
        assert (len(plain), plain["x"][0]) in [(before, seed - 1), (before + 3, seed)]
        outcomes.add(len(plain) - before)
        children.act("update", home, rows)
        assert (len(read()), read()["x"][0]) == (before + 3, seed)
    assert outcomes == {0, 3}
    assert_sound(home, "shop")
    assert list((home / "work").glob("*/")) == []


@pytest.mark.parametrize("n_bytes", [2_000, 60_000, 200_000])
def test_a_full_disk_is_named_and_nothing_is_lost(
    shop, cli, home, read, write, tmp_path, run_child, n_bytes
):
    arguments = ["update", "shop", str(write(table(2000, seed=1))), "--home", str(home)]
    assert run_child(children.with_little_room, n_bytes, arguments, tmp_path / "errors") == 1
    errors = (tmp_path / "errors").read_text()
    assert "disk is full" in errors
    assert "Traceback" not in errors
    assert len(read()) == 400
    assert cli(*arguments[:3])["added"] == 2000
    assert_sound(home, "shop")


def test_two_writers_lose_no_row_and_a_reader_sees_whole_versions(shop, home, write, processes):
    files = [write(table(10, seed), f"batch{seed}") for seed in range(1, 7)]
    writers = [
        processes.Process(target=children.update_with, args=(home, files[i::2])) for i in (0, 1)
    ]
    for writer in writers:
        writer.start()
    sizes = []
    while any(writer.is_alive() for writer in writers) or sizes[-1] < 460:
        ids = FeatureStore(home).read("shop").collect()["id"]
        assert ids.n_unique() == len(ids)
        sizes.append(len(ids))
        writers[0].join(0.05)
        writers[1].join(0.05)
        assert not any(writer.exitcode for writer in writers)
    assert sizes == sorted(sizes)
    assert {400, 460} < set(sizes) <= set(range(400, 461, 10))
