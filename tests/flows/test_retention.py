"""Many versions: what a scheduled flow keeps, and what a listing shows."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import mlflow
import polars as pl

from latentab.cli.main import main
from latentab.feature_store.layout import FeatureSet
from latentab.feature_store.upkeep import unwanted_versions
from latentab.flows import refresh_features
from latentab.tracking.backend import open_client, tracking_uri
from stores import publish
from support import table


def test_a_refresh_frees_old_versions_and_their_mlflow_files(
    cli, job_file, write, home, monkeypatch
):
    steps = [{"kind": "join", "table": "cities.parquet", "key": "city"}]
    config = str(job_file(derive=steps, retention__versions=2))
    for seed in range(5):  # models read the side table from the store, so all versions share them
        write(pl.DataFrame({"city": ["Oslo", "Lima"], "size": [seed, 9]}), "cities")
        write(table(400 if seed == 0 else 5, seed))
        refresh_features(config, str(home))
    kept = [version.manifest.mlflow for version in FeatureSet.named(home, "shop").versions()]
    assert len(kept) == 2
    folders = {path.parts[-3] for path in home.glob("mlartifacts/shop/*/artifacts/report.html")}
    assert folders == {record.run_id for record in kept}
    models = {f"models:/{path.parts[-3]}" for path in home.glob("mlartifacts/**/MLmodel")}
    assert models == {uri for record in kept for uri in record.models.values()}
    client = open_client(home)
    assert len(client.search_model_versions("name = 'shop'")) == 1
    assert len(client.search_runs([kept[0].experiment_id], "tags.latentab.made_by = 'update'")) == 4
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    cli("rollback", "shop")
    assert len(mlflow.pyfunc.load_model("models:/shop@current").predict(table(3).to_pandas())) == 3
    assert cli("verify", "shop")["problems"] == []


def test_an_age_keeps_the_younger_versions(home, monkeypatch):
    now = datetime.now(UTC)
    for days in (9, 8, 3, 2, 1):
        clock = SimpleNamespace(now=lambda zone, days=days: now - timedelta(days))
        monkeypatch.setattr("latentab.feature_store.publishing.datetime", clock)
        publish(home, days, trained_as=1)
    feature_set = FeatureSet.named(home, "t")
    assert unwanted_versions(feature_set, 1, timedelta(7)) == [1, 2]
    assert unwanted_versions(feature_set, 4, timedelta(7)) == [1]
    assert unwanted_versions(feature_set, 4, batch=0.5) == []


def test_a_listing_is_short_unless_all_is_asked_for(home, cli, capsys):
    for value in range(23):
        publish(home, value)
    cli("pin", "t@1")
    assert len(cli("versions", "t")["versions"]) == 21
    assert len(cli("versions", "t", "--all")["versions"]) == 23
    listed = cli("versions", "t", "--last", "2")
    assert ([v["version"] for v in listed["versions"]], listed["n_versions"]) == ([1, 22, 23], 23)
    main(["versions", "t", "--home", str(home)])
    assert "and 2 more with --all" in capsys.readouterr().out


def test_small_files_make_a_correction_cheap(cli, write, home, read):
    roles = ("--target", "y", "--id", "id", "--models", "lightgbm")
    cli("run", write(table()), *roles, "--set", "rows_per_file=100")
    cli("update", "shop", write(table()[250].with_columns(x=9.0)))
    before, after = (
        {p.stat().st_ino for p in home.glob(f"store/shop/v000{n}/data/*")} for n in "12"
    )
    assert (len(after), len(after - before)) == (4, 1)
    assert read()["id"].equals(table()["id"])
