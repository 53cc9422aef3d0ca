"""Kills, a full disk and writers at once: ``current`` always reads whole."""

import os

import pytest

import children
import faults
from latentab import FeatureStore
from latentab.feature_store.checking import verify
from latentab.feature_store.layout import FeatureSet
from support import table


@pytest.fixture(scope="module")
def processes():
    return faults.processes()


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


@pytest.mark.parametrize(
    ("in_bucket", "writes", "n_faults"),
    [
        (False, faults.STORE_WRITES, 20),
        (False, faults.COMMANDS, 3),
        (True, faults.STORE_WRITES, 5),
    ],
)
def test_a_fault_leaves_the_old_rows_or_the_new(
    home, published, request, in_bucket, writes, n_faults
):
    endpoint = request.getfixturevalue("s3_endpoint") if in_bucket else None
    outcomes = faults.inject(home, published, endpoint, writes, n_faults)
    assert outcomes.total() == n_faults
    assert not list(home.glob("store/*/.*/"))


@pytest.mark.parametrize("n_bytes", [2_000, 60_000, 200_000])
def test_a_full_disk_is_named_and_nothing_is_lost(
    shop, cli, home, read, write, tmp_path, run_child, n_bytes
):
    arguments = ["update", "shop", str(write(table(2000, seed=1))), "--home", str(home)]
    assert (
        run_child(
            children.with_little_room, dict(os.environ), n_bytes, arguments, tmp_path / "errors"
        )
        == 1
    )
    errors = (tmp_path / "errors").read_text()
    assert "disk is full" in errors
    assert "Traceback" not in errors
    assert len(read()) == 400
    assert cli(*arguments[:3])["added"] == 2000
    assert_sound(home, "shop")


def test_two_writers_lose_no_row_and_a_reader_sees_whole_versions(
    shop_in_either, either_store, home, write, processes
):
    """With a bucket they have a home each, and so share nothing else."""
    homes = [home.with_name(f"home-{i}") if either_store else home for i in (0, 1)]
    files = [write(table(10, seed), f"batch{seed}") for seed in range(1, 7)]
    writers = [
        processes.Process(
            target=children.update_with, args=(dict(os.environ), homes[i], files[i::2])
        )
        for i in (0, 1)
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
