import json

import mlflow
import numpy as np
import pandas as pd
import polars as pl
import pytest

from latentab import FeatureStore
from latentab.feature_store.manifest import Manifest
from latentab.tracking.backend import open_client, open_experiment, shown_uri
from latentab.tracking.overview import describe_current
from support import learned, table


@pytest.fixture
def manifest(published):
    found = json.loads((published / "store" / "shop" / "v0001" / "manifest.json").read_text())
    mlflow.set_tracking_uri(found["mlflow"]["tracking_uri"])
    yield found
    mlflow.set_tracking_uri(None)


def test_the_parent_records_the_run_and_links_back(published, manifest):
    client, run_id = mlflow.MlflowClient(), manifest["mlflow"]["run_id"]
    run = client.get_run(run_id)
    assert (run.info.run_name, run.info.status) == ("shop v1", "FINISHED")
    assert run.data.tags["latentab.path"] == str(published / "store" / "shop" / "v0001" / "data")
    assert run.data.tags["latentab.data_fingerprint"] == manifest["data"]["fingerprint"]
    assert (run.data.params["task"], run.data.params["pretrain.embedding_size"]) == ("binary", "8")
    assert run.data.metrics["lift_low"] == manifest["evaluation"]["lift"]["low"]
    assert len(client.get_metric_history(run_id, "pretrain_validation_loss")) > 3
    files = {artifact.path for artifact in client.list_artifacts(run_id)}
    assert files >= {
        "manifest.json",
        "settings.json",
        "validation",
        "input_weights.json",
        "explanation.json",
    }
    plots = {file.path[6:-4] for file in client.list_artifacts(run_id, "plots")}
    assert plots == {
        "lift",
        "importance",
        "slices",
        "calibration",
        "thresholds",
        "gain",
        "confusion",
    }
    losses = client.get_metric_history(run_id, "pretrain_validation_loss")
    assert run.data.metrics["pretrain_validation_loss"] == min(point.value for point in losses)
    [given] = run.inputs.dataset_inputs
    assert (given.dataset.name, given.dataset.profile) == ("shop.parquet", '{"num_rows": 400}')


def test_each_model_has_its_own_name_and_each_file_is_kept_once(published, manifest):
    models = mlflow.MlflowClient().search_logged_models([manifest["mlflow"]["experiment_id"]])
    by_name = {model.name: model for model in models}
    assert len(by_name) == len(models) == len(manifest["evaluation"]["scores"]) + 2
    registered = json.loads(by_name["champion"].tags["mlflow.modelVersions"])
    assert [(each["name"], int(each["version"])) for each in registered] == [("shop", 1)]
    copies = list(published.glob("mlartifacts/**/trees-0.txt.gz"))
    assert len(copies) > 2
    assert len({path.stat().st_ino for path in copies}) == 1


def test_children_share_metric_names_and_their_models_reproduce_their_scores(published, manifest):
    tracked = manifest["mlflow"]
    children = mlflow.MlflowClient().search_runs(
        [tracked["experiment_id"]], f"tags.mlflow.parentRunId = '{tracked['run_id']}'"
    )
    assert len(children) == len(manifest["evaluation"]["scores"]) >= 9
    assert len({frozenset(child.data.metrics) for child in children}) == 1
    test = FeatureStore(published).read("shop").filter(_split="test").collect().to_pandas()
    for child in tracked["children"]:
        found = mlflow.pyfunc.load_model(child["model_uri"]).predict(test)
        loss = -np.log(np.where(test["y"] == "yes", found["proba_yes"], found["proba_no"])).mean()
        assert loss == pytest.approx(
            mlflow.get_run(child["run_id"]).data.metrics["test_log_loss"], abs=1e-5
        )


def test_embed_the_store_and_the_logged_encoder_agree(cli, published, manifest, write, tmp_path):
    rows = FeatureStore(published).read("shop").filter(pl.col("_split") != "train").collect()
    source = rows.select(table().columns).drop("y")
    cli("embed", "shop@1", write(source), "--out", tmp_path / "out.parquet", home=published)
    embedded = learned(pl.read_parquet(tmp_path / "out.parquet"))
    assert embedded == pytest.approx(learned(rows), abs=1e-5)
    model = mlflow.pyfunc.load_model(manifest["mlflow"]["models"]["encoder"])
    assert list(model.metadata.metadata["input_columns"]) == [
        "x",
        "size, cm",
        "city",
        "member",
        "day",
    ]
    plain = source.to_pandas()
    nullable = plain.astype({"size, cm": "Int64", "member": "boolean"}).set_axis(
        plain.index[::-1] * 7
    )
    mixed = plain.assign(
        city=[pd.NA if pd.isna(city) else city for city in plain["city"]],
        day=plain["day"].astype(str),
    )
    for frame in (plain, nullable, mixed.iloc[:, ::-1]):
        assert model.predict(frame).to_numpy() == pytest.approx(embedded, abs=1e-6)


def test_a_password_stays_out_of_the_manifest(home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://ann:secret@127.0.0.1:5000/path")
    assert shown_uri(home) == "http://127.0.0.1:5000/path"


def test_a_database_whose_creation_was_cut_short_is_made_again(home):
    home.mkdir()
    for name in (".mlflow.db", ".mlflow.db-journal"):
        (home / name).write_bytes(b"half of a file")
    experiment = open_experiment(home, "shop")
    assert open_client(home).get_experiment(experiment).name == "shop"
    assert list(home.glob(".mlflow.db*")) == []


def test_the_next_writer_ends_a_killed_run_but_nobody_elses(shop, cli, home, write):
    experiment, client = open_experiment(home, "shop"), open_client(home)
    owners = ({"latentab.home": str(home)}, {"latentab.home": "another"}, {})
    run_ids = [client.create_run(experiment, tags=tags).info.run_id for tags in owners]
    own = cli("update", "shop", write(table(3, seed=1)))["mlflow_run_id"]
    assert [client.get_run(i).info.status for i in run_ids] == ["KILLED", "RUNNING", "RUNNING"]
    assert client.get_run(own).data.tags["latentab.home"] == str(home)


def test_the_experiments_description_follows_current_until_someone_edits_it(home, manifest):
    home.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI")
        experiment, client = open_experiment(home, "shop"), open_client(home)

        def description(version):
            describe_current(home, Manifest(**{**manifest, "version": version}))
            return client.get_experiment(experiment).tags["mlflow.note.content"]

        assert description(1).startswith(f"Current: v1 · **{manifest['evaluation']['verdict']}**")
        assert description(2).startswith("Current: v2")
        client.set_experiment_tag(experiment, "mlflow.note.content", "Ask Ann first.")
        assert description(3) == "Ask Ann first."
