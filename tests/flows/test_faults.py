"""MLflow failing, and people acting, in the middle of runs and refreshes."""

import os

import mlflow
import polars as pl
import pytest
from mlflow import MlflowClient, MlflowException

from latentab.evaluation.comparison import Contest
from latentab.feature_store.layout import FeatureSet
from latentab.pipeline.commands.promote import promote
from latentab.pipeline.state.pending import Pending
from latentab.tracking.backend import tracking_uri
from latentab.tracking.models import ModelLogger
from latentab.validation.drift import Profile
from support import table


def outage():
    return MlflowException("the registry is down", error_code="TEMPORARILY_UNAVAILABLE")


def drifted(seed):
    return table(200, seed=seed).with_columns(pl.col("x") + 3 * seed)


def encoder_version(home):
    return FeatureSet.named(home, "shop").find(None).manifest.encoder_version


@pytest.fixture
def refresh(home, job_file):
    from latentab.flows import refresh_features

    def run(**settings):
        config = job_file(monitor__retrain__input_drift=0.5, **settings)
        return refresh_features(str(config), str(home))

    return run


@pytest.mark.parametrize("method", ["log_batch", "set_registered_model_alias"])
def test_a_fault_in_mlflow_does_not_lose_the_retrain_that_drift_asked_for(
    shop, home, write, refresh, fail, method
):
    write(drifted(1))
    fail(MlflowClient, method, outage())
    assert refresh()["retrain_started"]
    assert encoder_version(home) == 3


def test_a_refresh_that_dies_after_publishing_leaves_the_retrain_to_the_next(
    shop, home, write, refresh, fail
):
    write(drifted(1))
    fail(MlflowClient, "set_registered_model_alias", RuntimeError("killed"))
    with pytest.raises(RuntimeError, match="killed"):
        refresh()
    assert (FeatureSet.named(home, "shop").current(), encoder_version(home)) == (2, 1)
    result = refresh()
    assert (result["skipped"], result["retrain_started"], encoder_version(home)) == (True, True, 3)
    assert not refresh()["retrain_started"]


def test_lasting_drift_starts_one_retrain_in_each_cooldown(shop, home, write, refresh):
    write(drifted(1))
    assert refresh()["retrain_started"]
    write(drifted(4))
    result = refresh()
    assert (result["retrain"], result["retrain_started"], encoder_version(home)) == (True, False, 3)
    assert refresh(monitor__retrain_cooldown="PT1S")["retrain_started"]
    assert encoder_version(home) == 5


def test_a_registry_fault_after_publishing_is_a_warning_that_the_next_update_repairs(
    cli, home, write, job_file, monkeypatch
):
    def refuse(*arguments, **named):
        raise MlflowException("no permission", error_code="PERMISSION_DENIED")

    write(table())
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "create_model_version", refuse)
        result = cli("run", job_file())
    assert result["current"]
    assert "could not be brought up to date (no permission)" in result["warnings"][-1]
    assert "try again" not in str(cli("update", "shop", write(table(5, seed=1)))["warnings"])
    model = MlflowClient(tracking_uri(home)).get_model_version_by_alias("shop", "current")
    assert model.tags["latentab.version"] == "1"
    assert Pending.of(FeatureSet.named(home, "shop")).unregistered == []


def test_a_name_that_unity_catalog_would_refuse_is_refused_before_training(
    cli, write, job_file, monkeypatch
):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "uc:http://127.0.0.1:9")
    write(table())
    result = cli("run", job_file(), status=2)
    assert "--name CATALOG.SCHEMA.shop" in result["error"]
    assert "Validated" not in result["stderr"]


def test_a_registry_that_cannot_be_read_stops_a_run_before_training(
    cli, write, job_file, monkeypatch
):
    def refuse(*arguments):
        raise MlflowException("no permission", error_code="PERMISSION_DENIED")

    monkeypatch.setattr(MlflowClient, "get_registered_model", refuse)
    monkeypatch.setattr("latentab.tasks.steps.check_tracking.retries", 0)
    write(table())
    result = cli("run", job_file(), status=1)
    assert "model registry: no permission" in result["error"]
    assert "Validated" not in result["stderr"]


def test_a_run_leaves_the_callers_mlflow_alone(cli, write, job_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(table())
    config, before, during = job_file(), mlflow.get_tracking_uri(), []
    save = ModelLogger.log

    def watched(*arguments):
        during.append((mlflow.get_tracking_uri(), mlflow.active_run()))
        return save(*arguments)

    monkeypatch.setattr(ModelLogger, "log", watched)
    cli("run", config)
    assert len(during) > 3
    assert set(during) == {(before, None)}
    assert (mlflow.get_tracking_uri(), os.environ.get("MLFLOW_TRACKING_URI")) == (before, None)
    assert {path.name for path in tmp_path.iterdir()} == {"a home", "job.yaml", "shop.parquet"}


def test_the_embed_step_of_a_refit_can_be_tried_again(cli, read, write, job_file, fail):
    write(table())
    calls = fail(Profile, "save", None, TimeoutError("a hiccup"))
    assert cli("run", job_file(refit=True))["refitted"]
    assert (len(calls), len(read()), read()["_fold"].null_count()) == (3, 400, 0)


def test_a_rollback_during_a_retrain_stands(shop, cli, home, write, job_file, monkeypatch):
    cli("update", "shop", write(table(50, seed=1)))
    decide = Contest.decide

    def with_rollback(*arguments):
        promote(home, FeatureSet.named(home, "shop"), None)
        return decide(*arguments)

    monkeypatch.setattr(Contest, "decide", with_rollback)
    result = cli("retrain", job_file())
    assert (result["version"], result["current"]) == (3, False)
    assert result["promotion"]["reason"].startswith("Version 1 was made current while")
    assert cli("versions", "shop")["current"] == 1


def test_a_rollback_during_an_update_stands_and_the_rows_are_kept(
    shop, cli, home, read, write, monkeypatch
):
    cli("update", "shop", write(table(50, seed=1)))
    measure, feature_set = Profile.measure, FeatureSet.named(home, "shop")

    def with_rollback(*arguments):
        if feature_set.current() == 2:
            promote(home, feature_set, None)
        return measure(*arguments)

    monkeypatch.setattr(Profile, "measure", with_rollback)
    assert cli("update", "shop", write(table(7, seed=2)))["version"] == 3
    assert read()["id"].to_list() == [*range(400), *range(2000, 2007)]
