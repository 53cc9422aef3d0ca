"""``move``, from a disk to a bucket."""

import shutil

import mlflow
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import buckets
from latentab import FeatureStore
from latentab.feature_store.local import LocalStorage
from latentab.feature_store.remote import BucketStorage
from latentab.tracking.backend import tracking_uri
from purged import holders
from stores import publish
from support import table


def test_a_feature_set_goes_on_in_the_bucket(
    bucket, proxy_to_bucket, cli, published, home, write, tmp_path, monkeypatch
):
    shutil.copytree(published, home, symlinks=True)
    cli("update", "shop", write(table(5, seed=1)))
    cli("delete", "shop", write(pl.DataFrame({"id": [3]}), "keys"))
    cli("pin", "shop@1")
    before = [FeatureStore(home).read("shop", n).collect() for n in (1, 2, 3)]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    model = mlflow.pyfunc.load_model("models:/shop@current")
    served = model.predict({"id": [7]})

    proxy_to_bucket.fault = lambda method, path: 403 if "versions/v0003" in path else None
    assert "refused" in cli("move", "shop", bucket, status=2)["error"]
    assert pl.read_parquet(home / "store/shop/current/*.parquet").equals(before[2])
    assert "no feature set" in cli("versions", "shop", "--store", bucket, status=2)["error"]
    proxy_to_bucket.fault = lambda method, path: None
    proxy_to_bucket.requests.clear()
    assert cli("move", "shop", bucket)["versions"] == [1, 2, 3]
    sent = [path for method, path, _ in proxy_to_bucket.requests if method == "PUT"]
    assert sum("_rows" in path for path in sent) == 1  # only the last version's new file

    assert [path.name for path in home.glob("store/shop/[!.]*")] == ["moved.json"]
    for number, rows in enumerate(before, 1):
        assert_frame_equal(FeatureStore(bucket).read("shop", number).collect(), rows)
    options = {"aws_allow_http": "true"}
    assert len(pl.read_delta(f"{bucket}/shop/delta", storage_options=options)) == 404
    assert model.predict({"id": [7]}).equals(served)
    assert cli("move", "shop", bucket)["version"] == 3
    assert "already" in cli("move", "shop", buckets.new_prefix(), status=2)["error"]

    assert cli("update", "shop", write(pl.concat([table(), table(2, seed=2)])))["added"] == 2
    elsewhere = {"home": tmp_path / "other"}
    listed = cli("versions", "shop", "--store", bucket, **elsewhere)["versions"]
    assert [each["pinned"] for each in listed] == [True, False, False, False]
    assert cli("rollback", "shop")["version"] == 3
    assert cli("verify", "shop", "--store", bucket, **elsewhere)["problems"] == []


@pytest.mark.parametrize("obstacle", ["another feature set", "has changed", "not a bucket"])
def test_a_move_that_would_lose_something_is_refused(
    bucket, cli, home, tmp_path, monkeypatch, obstacle
):
    publish(home, 1)
    if obstacle == "another feature set":
        with monkeypatch.context() as patch:
            patch.setenv("LATENTAB_STORE", bucket)
            publish(tmp_path / "other", 2)
    if obstacle == "has changed":
        (part := next(home.glob("store/t/v0001/data/*"))).chmod(0o644)
        part.write_bytes(part.read_bytes()[::-1])
    target = tmp_path if obstacle == "not a bucket" else bucket
    assert obstacle in cli("move", "t", target, status=2)["error"]
    assert len(list(home.glob("store/t/current/*"))) == 2


@pytest.mark.parametrize("stops_at", ["receive", "the pointer"])
def test_a_purge_knows_of_an_interrupted_move_and_a_repeated_one_keeps_nothing_of_it(
    bucket, cli, home, write, monkeypatch, stops_at
):
    rows = table().with_columns(id=pl.format("a-customer-{}!", "id"))
    cli("run", write(rows), "--target", "y", "--id", "id", "--models", "linear")
    write_file = LocalStorage.write

    def interrupt(storage, name, *content):
        if name != "moving.json":
            raise KeyboardInterrupt
        write_file(storage, name, *content)

    with monkeypatch.context() as patch:
        where = (BucketStorage, "checksums") if stops_at == "receive" else (LocalStorage, "write")
        patch.setattr(*where, interrupt)
        cli("move", "shop", bucket, status=1)
    purge = (
        "delete",
        "shop",
        write(pl.DataFrame({"id": [gone := rows["id"][3]]}), "keys"),
        "--purge",
    )
    assert f"latentab move shop {bucket}" in cli(*purge, status=1)["error"]
    assert holders(home, bucket, gone)
    assert bucket in cli("move", "shop", buckets.new_prefix(), status=2)["error"]
    assert cli("move", "shop", bucket)["versions"] == [1, 2]
    assert holders(home, bucket, gone) == set()
    assert cli("verify", "shop")["problems"] == []
    cli(*purge)
