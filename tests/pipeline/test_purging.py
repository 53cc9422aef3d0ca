"""``--purge`` where a copy is hidden, cannot be deleted, or is out of reach."""

import shutil

import mlflow
import polars as pl
import pytest
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

import buckets
from latentab.feature_store.layout import FeatureSet
from latentab.tracking.backend import open_client, open_experiment, tracking_uri
from purged import holders
from stores import publish
from support import table

GONE = "a-customer-07"


def named(rows):
    return rows.with_columns(
        id=pl.format("a-customer-{}", (pl.col("id") % 40).cast(str).str.zfill(2))
    )


@pytest.fixture
def trained(cli, write):
    """Trains a feature set whose ids are categories, and returns the purge of one."""

    def train():
        rows = named(table()).with_columns(day=pl.int_range(pl.len()) // 40)
        roles = ("--target", "y", "--id", "id", "--time", "day", "--categorical", "id")
        cli("run", write(rows), *roles)
        keys = write(pl.DataFrame({"id": [GONE]}), "keys")
        return lambda **options: cli("delete", "shop", keys, "--purge", **options)

    return train


@pytest.mark.parametrize("deleting", ["works", "raises", "does nothing"])
def test_a_deleted_models_files_go_even_if_the_store_cannot_delete(
    trained, home, monkeypatch, deleting
):
    purge, client = trained(), open_client(home)
    models = client.search_logged_models([open_experiment(home, "shop")])
    client.delete_logged_model((hidden := next(m for m in models if " on " in m.name)).model_id)
    assert any(hidden.model_id in name for name in holders(home, None, GONE))

    def cannot(files, path=None):
        if deleting == "raises":
            raise mlflow.MlflowException("Not implemented yet")

    if deleting != "works":  # such a store has no hard links
        shutil.copytree(home / "mlartifacts", home / "copy")
        shutil.rmtree(home / "mlartifacts")
        (home / "copy").rename(home / "mlartifacts")
        monkeypatch.setattr(LocalArtifactRepository, "delete_artifacts", cannot)
    purge()
    assert holders(home, None, GONE) == set()
    purge()


def test_copies_out_of_reach_are_named_until_they_are_gone(trained, home, tmp_path, monkeypatch):
    purge = trained()
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/other.db")
        patch.setenv("MLFLOW_DEFAULT_ARTIFACT_ROOT", str(tmp_path / "other"))
        for _ in range(2):
            assert f"runs and models in sqlite:///{home}/mlflow.db" in purge(status=1)["error"]
    assert {name.split("/")[0] for name in holders(home, None, GONE)} == {"mlartifacts"}

    (home / "prefect").mkdir()
    (home / "prefect" / "prefect.db").write_text(f"a message that quotes {GONE!r}")
    error = purge(status=1)["error"]
    assert (str(home / "prefect") in error, "runs and models" in error) == (True, False)
    shutil.rmtree(home / "prefect")
    purge()
    assert holders(home, None, GONE) == set()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    assert mlflow.pyfunc.load_model("models:/shop@current").metadata.flavors


def test_a_bucket_with_versioning_keeps_no_earlier_copy(
    bucket, proxy_to_bucket, s3_endpoint, home, monkeypatch
):
    (s3 := buckets.client(s3_endpoint)).create_bucket(Bucket="versioned")
    s3.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    monkeypatch.setenv("LATENTAB_STORE", "s3://versioned/store")
    for value in ("only-in-the-first", "later"):
        publish(home, value)

    def has_it():
        found = s3.list_object_versions(Bucket="versioned")["Versions"]
        objects = (
            s3.get_object(Bucket="versioned", Key=v["Key"], VersionId=v["VersionId"]) for v in found
        )
        return any(b"only-in-the-first" in each["Body"].read() for each in objects)

    with (storage := FeatureSet.named(home, "t").storage).lock():
        storage.remove(["v0001"])
        proxy_to_bucket.fault = lambda method, path: 403 if "?versions" in path else None
        [place] = storage.sweep()
        assert "s3://versioned/store/t" in place
        assert has_it()
        proxy_to_bucket.fault = lambda method, path: None
        assert storage.sweep() == []
    assert not has_it()
