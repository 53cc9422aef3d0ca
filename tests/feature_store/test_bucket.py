"""The store in a bucket, against a real S3 server."""

import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import duckdb
import polars as pl
import pytest
from deltalake import DeltaTable
from obstore.fsspec import FsspecStore

import buckets
from latentab import FeatureStore, InputError
from latentab.feature_store import head
from latentab.feature_store.checking import verify
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.upkeep import collect_garbage
from latentab.places import bucket as bucket_module
from latentab.places.bucket import Bucket, ChangedError
from stores import current, publish


@pytest.fixture(autouse=True)
def store(bucket, monkeypatch):
    monkeypatch.setenv("LATENTAB_STORE", bucket)
    monkeypatch.setattr(bucket_module, "MAX_RETRIES", 1)
    return bucket


def delta(store):
    return pl.read_delta(f"{store}/t/delta", storage_options={"aws_allow_http": "true"})


def test_analysts_read_each_current_row_once_with_no_latentab(store, home):
    for value in (1, 2):
        publish(home, value)
    publish(home, 3, promote=False)
    assert current(home) == delta(store)["value"].to_list() == [2, 2]
    # DuckDB's own extensions for S3 and Delta are downloads, so it reads through other clients.
    database = duckdb.connect()
    database.register_filesystem(FsspecStore("s3", client_options={"allow_http": True}))
    database.sql(f"set variable files = (select files from '{store}/t/current.json')")
    assert database.sql("select value from read_parquet(getvariable('files'))").fetchall() == [
        (2,),
        (2,),
    ]
    table = DeltaTable(f"{store}/t/delta", storage_options={"aws_allow_http": "true"})
    database.register("rows", table.to_pyarrow_dataset())
    assert database.sql("select value from rows").fetchall() == [(2,), (2,)]
    feature_set = FeatureSet.named(home, "t")
    with feature_set.storage.lock():
        feature_set.storage.make_current(1)
    assert current(home) == delta(store)["value"].to_list() == [1, 1]
    assert not (home / "store").exists()


def test_writers_that_share_only_the_bucket_get_a_version_each(store, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        numbers = list(pool.map(lambda n: publish(tmp_path / f"home-{n}", n), range(8)))
    assert sorted(numbers) == list(range(1, 9))
    for value, number in enumerate(numbers):
        assert FeatureStore(store).read("t", number).collect()["value"].to_list() == [value] * 2
    assert delta(store)["value"].to_list() == [numbers.index(8)] * 2


def test_a_writer_that_was_thought_dead_can_change_nothing(store, home, monkeypatch):
    publish(home, 1)
    monkeypatch.setattr(head, "PATIENCE_SECONDS", 0.2)
    frozen = head._wait_for_turn(Bucket(f"{store}/t"))  # it never renews its turn
    publish(home, 2)
    before = buckets.objects(store)
    for attempt in (lambda: frozen.commit(version=1), lambda: frozen.put("state.json", b"{}")):
        with pytest.raises(ChangedError, match="another writer took over"):
            attempt()
    assert buckets.objects(store) == before


def test_a_slow_writer_keeps_its_turn(store, home, tmp_path, monkeypatch):
    publish(home, 1)
    publish(home, 2)
    monkeypatch.setattr(head, "PATIENCE_SECONDS", 2)
    storage = FeatureSet.named(home, "t").storage
    with ThreadPoolExecutor(1) as pool:
        with storage.lock():
            other = pool.submit(publish, tmp_path / "other", 3)
            time.sleep(3)
            storage.make_current(1)
        assert other.result() == 3


def test_a_commit_whose_answer_is_lost_counts_once(store, home, proxy_to_bucket):
    publish(home, 1)
    answers = defaultdict(lambda: cycle(["after", None]))
    proxy_to_bucket.fault = lambda method, path: next(answers[path]) if method == "PUT" else None
    assert publish(home, 2) == 2
    assert FeatureSet.named(home, "t").numbers() == [1, 2]
    assert current(home) == [2, 2]


def test_a_server_that_ignores_conditions_is_refused(home, proxy_to_bucket):
    proxy_to_bucket.fault = lambda method, path: "unconditional"
    with pytest.raises(InputError, match="ignores conditional writes"):
        publish(home, 1)


def test_gc_frees_removed_versions_and_what_a_killed_writer_left(store, home):
    for value in range(4):
        publish(home, value, trained_as=1 if value else None)
    buckets.put(f"{store}/t/files/orphan.json", b"{}")
    feature_set = FeatureSet.named(home, "t")
    result = collect_garbage(feature_set, keep=1)
    assert result["removed"] == [1, 2, 3]
    assert result["bytes"] > 0
    keys = [key for key in buckets.objects(store) if "_delta_log" not in key]
    assert len(keys) == 6  # current.json, state.json, an index, a manifest and two parts
    assert verify(feature_set, [4]) == []
    assert delta(store)["value"].to_list() == [3, 3]


@pytest.mark.parametrize("content", [None, b'{"versions": [[1', b"{}"])
def test_a_lost_head_is_named_and_repaired(store, home, cli, content):
    publish(home, 1)
    publish(home, 2)
    publish(home, 3, promote=False)
    buckets.put(f"{store}/t/current.json", content)
    [problem] = cli("verify", "t", status=1)["problems"]
    assert "current.json" in problem
    assert "--repair" in problem
    with pytest.raises(InputError, match="--repair"):
        publish(home, 4)
    assert cli("verify", "t", "--repair")["versions"] == [1, 2, 3]
    assert current(home) == delta(store)["value"].to_list() == [2, 2]


def test_a_damaged_object_is_named_and_restored_from_a_homes_copy(store, home, tmp_path, cli):
    publish(home, 1)
    part = FeatureSet.named(home, "t").version(1).locations()[0]
    buckets.put(part, b"rot")
    [problem] = cli("verify", "t", "--repair", home=tmp_path / "other", status=1)["problems"]
    assert part in problem
    assert cli("verify", "t", "--repair")["repaired"] == [
        f"{part} is restored from an intact copy."
    ]
    assert current(home) == [1, 1]


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [(403, 2, "access was refused"), ("before", 1, "the connection failed"), (500, 1, "answered")],
)
def test_a_refused_key_or_a_lost_connection_is_explained(
    store, home, cli, proxy_to_bucket, fault, status, words
):
    publish(home, 1)
    proxy_to_bucket.fault = lambda method, path: fault
    result = cli("versions", "t", status=status)
    assert words in result["error"]
    assert store in result["error"]
    assert not any(text in result["stderr"] for text in ("Traceback", buckets.KEY, buckets.SECRET))


@pytest.mark.skipif(not buckets.HAS_SEAWEEDFS, reason="moto takes any key")
def test_a_wrong_secret_is_refused_by_the_server(cli, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "access was refused" in cli("versions", "t", status=2)["error"]


def test_a_missing_bucket_a_home_in_a_bucket_and_a_secret_in_a_url_are_refused(
    cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    error = cli("versions", "t", "--store", "s3://absent/x", status=2)["error"]
    assert "no bucket 'absent'" in error
    assert "--store" in cli("versions", "t", home="s3://tests/home", status=2)["error"]
    assert not list(tmp_path.glob("s3*"))
    for arguments in (["versions", "t", "--store"], ["run"]):
        result = cli(*arguments, "s3://me:hun/ter2@tests/x", status=2)
        assert "must not hold a password" in result["error"]
        assert "ter2" not in result["stderr"]


def test_credentials_come_from_a_profile_too(store, home, tmp_path, monkeypatch, s3_endpoint):
    keys = f"aws_access_key_id = {buckets.KEY}\naws_secret_access_key = {buckets.SECRET}"
    (tmp_path / "credentials").write_text(f"[team]\n{keys}\n")
    (tmp_path / "config").write_text("[profile team]\nregion = us-east-1\n")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "team")
    publish(home, 1)
    assert FeatureStore(store).read("t").collect()["value"].to_list() == [1, 1]
    [described] = buckets.objects(f"{store}/t/current.json").values()
    assert json.loads(described)["in_delta_log"] == 1
    monkeypatch.setenv("AWS_PROFILE", "other")
    with pytest.raises(InputError, match="cannot load the AWS credentials"):
        FeatureStore(store).read("t")
