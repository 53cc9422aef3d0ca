"""Where MLflow's files go, and that it still finds them after the home has moved."""

import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import mlflow.db
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from latentab import InputError
from latentab.tracking.backend import (
    artifact_location,
    check_reachable,
    open_client,
    open_experiment,
    tracking_uri,
    ui_command,
)
from support import ROOT, table

RELEASED = ROOT / "tests" / "fixtures" / "home-1"


def records(home):
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        return "\n".join(database.iterdump())


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_a_moved_home_of_the_first_release_serves_its_model(tmp_path, monkeypatch):
    with tarfile.open(RELEASED / "home.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    home = (tmp_path / "home").rename(tmp_path / "Ann's 100% hjemme på")
    mlflow.db.upgrade.callback(tracking_uri(home))  # as its owner would, for a newer MLflow
    assert "/made/here" in records(home)
    ui_command(home, 5000)
    assert "/made/here" not in records(home)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    model = mlflow.pyfunc.load_model("models:/shop@current")
    served = pl.from_pandas(model.predict(pl.read_parquet(RELEASED / "rows.parquet").to_pandas()))
    expected = pl.read_parquet(RELEASED / "predict.parquet")[served.columns]
    assert_frame_equal(served, expected, abs_tol=1e-4)


def test_a_copy_of_a_home_reads_and_writes_only_its_own_files(cli, published, home, write):
    shutil.copytree(published, home, symlinks=True)
    before = files(published / "mlartifacts")
    run_id = cli("update", "shop", write(table(3, seed=1)))["mlflow_run_id"]
    assert (home / "mlartifacts" / "shop" / run_id / "artifacts" / "manifest.json").exists()
    assert files(published / "mlartifacts") == before
    assert str(published) not in records(home).replace(str(published / "shop.parquet"), "")


def test_another_homes_experiment_in_this_database_is_left_alone(home, tmp_path, monkeypatch):
    home.mkdir()
    open_client(home)
    (theirs := tmp_path / "other" / "mlartifacts" / "shop").mkdir(parents=True)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(home))
    experiment = open_experiment(tmp_path / "other", "shop")
    assert open_client(home).get_experiment(experiment).artifact_location == theirs.as_uri()


@pytest.mark.parametrize(
    ("uri", "root", "expected"),
    [
        ("postgresql://127.0.0.1/runs", "", "file:///h/mlartifacts/shop"),
        ("mysql+pymysql://127.0.0.1/runs", "", "file:///h/mlartifacts/shop"),
        ("postgresql+psycopg2://127.0.0.1/runs", "s3://bucket/ml/", "s3://bucket/ml/shop"),
        ("postgresql://127.0.0.1/runs", "/team files", "file:///team%20files/shop"),
        ("http://127.0.0.1:5000", "/team files", None),
    ],
)
def test_a_database_is_told_where_files_go_and_a_server_is_not(monkeypatch, uri, root, expected):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_DEFAULT_ARTIFACT_ROOT", root)
    assert artifact_location(Path("/h"), "shop") == expected


def test_the_users_database_leaves_nothing_in_the_working_folder(
    published, home, tmp_path, monkeypatch
):
    home.mkdir()
    shutil.copy(published / "mlflow.db", tmp_path / "team.db")
    (working := tmp_path / "working").mkdir()
    monkeypatch.chdir(working)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team.db")
    monkeypatch.setenv("MLFLOW_DEFAULT_ARTIFACT_ROOT", str(tmp_path / "team"))
    client = open_client(home)
    run_id = client.create_run(open_experiment(home, "bank")).info.run_id
    client.log_text(run_id, "hello", "note.txt")
    assert files(tmp_path / "team") == [tmp_path / "team/bank" / run_id / "artifacts/note.txt"]
    assert list(working.iterdir()) == []


def test_a_missing_database_driver_is_reported_without_the_password(home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql+absent://ann:secret@127.0.0.1/runs")
    with pytest.raises(InputError, match=r"no database driver .*absent://127\.0\.0\.1/runs"):
        check_reachable(home)
