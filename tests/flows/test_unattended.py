"""Skipping, resuming, retrying, and the choice of ``current``."""

import polars as pl
import pytest
from mlflow import MlflowClient

from latentab import InputError
from latentab.encoders.training.checkpoint import Checkpoint
from latentab.evaluation.comparison import Contest
from latentab.learned.fitting import Aids
from latentab.tracking.backend import tracking_uri
from support import learned, table


class Killed(Exception):
    pass


def aliased(home):
    model = MlflowClient(tracking_uri(home)).get_model_version_by_alias("shop", "current")
    return int(model.tags["latentab.version"])


def test_the_same_content_and_settings_skip_the_work(cli, write, job_file):
    path, config = write(table()), job_file()
    assert not cli("run", config)["skipped"]
    table().write_parquet(path, compression="gzip", row_group_size=50)
    again = cli("run", config)
    assert (again["skipped"], again["version"]) == (True, 1)
    assert "Pretrained" not in again["stderr"]
    assert cli("run", config, "--force")["version"] == 2
    write(table().with_columns(table()["x"].scatter(399, 0.0)))
    assert cli("run", config)["version"] == 3


def test_a_run_goes_on_from_its_checkpoint_and_its_finished_steps(
    cli, write, job_file, fail, monkeypatch
):
    monkeypatch.setattr("latentab.encoders.training.checkpoint._SECONDS_BETWEEN_SAVES", 0)
    write(table())
    prepared = fail(Aids, "prepare")
    fail(Checkpoint, "save", None, None, None, Killed())
    fail(Contest, "decide", Killed())
    cli("run", job_file(), status=1)
    assert "went on from its checkpoint at step 4" in cli("run", job_file(), status=1)["stderr"]
    result = cli("run", job_file())
    assert "Resuming an interrupted run, which had finished the embed step" in result["stderr"]
    assert (len(prepared), result["version"]) == (1, 1)
    steps = [check["step"] for check in cli("show", "shop")["manifest"]["curves"]]
    assert steps == list(range(1, len(steps) + 1))


def test_half_a_cached_result_is_made_again(cli, home, write, job_file, fail):
    write(table().with_columns(__class__=1))  # Prefect's own mark, as a dropped column's name
    fail(Contest, "decide", Killed())
    cli("run", job_file(), status=1)
    [result] = home.glob("work/**/results/embed-*")
    result.write_bytes(result.read_bytes()[:20])
    told = cli("run", job_file())["stderr"]
    assert ("finished the pretrain step" in told, "Embedded 400 rows" in told) == (True, True)


def test_other_data_does_not_resume_an_interrupted_run(cli, read, write, job_file, fail):
    write(table())
    fail(Contest, "decide", Killed())
    cli("run", job_file(), status=1)
    write(table(seed=1))
    assert "Resuming" not in cli("run", job_file())["stderr"]
    assert read()["id"].equals(table(seed=1)["id"])


@pytest.mark.parametrize(
    ("error", "status", "n_calls"), [(TimeoutError("a hiccup"), 0, 2), (InputError("bad"), 2, 1)]
)
def test_a_passing_fault_is_retried_and_bad_input_is_not(
    cli, write, job_file, fail, error, status, n_calls
):
    write(table())
    calls = fail(Aids, "prepare", error)
    cli("run", job_file(), status=status)
    assert len(calls) == n_calls


def test_a_worse_version_stays_a_candidate_and_the_alias_follows_the_link(
    cli, home, read, write, job_file
):
    write(table())
    compared = ["--set", "promotion.compare=true"]
    cli("run", job_file())
    worse = cli("run", job_file(ignore="x"), *compared)
    assert not worse["current"]
    assert worse["promotion"]["reason"].startswith("It is worse: AUROC")
    assert worse["promotion"]["n_rows"] == (read()["_split"] == "test").sum()
    assert aliased(home) == 1
    assert (cli("promote", "shop@2")["previous"], aliased(home)) == (1, 2)
    better = cli("run", job_file(), *compared)
    assert (better["current"], better["promotion"]["compared_with"]) == (True, 2)
    assert [cli("rollback", "shop")["version"], aliased(home)] == [2, 2]
    assert [cli("rollback", "shop")["version"], aliased(home)] == [1, 1]
    assert "no earlier" in cli("rollback", "shop", status=2)["error"]


def test_a_version_that_has_seen_every_row_cannot_be_compared(cli, write, job_file):
    write(table())
    cli("run", job_file(refit=True))
    result = cli("run", job_file(), "--set", "promotion.compare=true")
    assert "the 0 labelled rows that neither has trained on" in result["promotion"]["reason"]
    assert not result["current"]


def test_a_retrain_embeds_all_history_in_the_new_space(shop, cli, read, write, job_file):
    cli("update", "shop", write(table(50, seed=1)))
    write(table(30, seed=2))
    result = cli("retrain", job_file())
    assert (result["version"], result["n_rows"]) == (3, 480)
    assert result["space"] != cli("show", "shop@2")["space"]
    assert (learned(read()[:450]) != learned(read(2))).any(axis=1).all()
    assert read()[:450]["id", "_written_at"].equals(read(2)["id", "_written_at"])
    assert read()[:400]["_split"].equals(read(1)["_split"])
    assert cli("retrain", job_file())["skipped"]


def test_drift_blocks_a_refresh_or_starts_a_retrain(shop, home, read, write, job_file):
    from latentab.flows import refresh_features

    write(table(200, seed=1).with_columns(pl.col("x") + 3))
    config = job_file(monitor__block__input_drift=0.5)
    state = refresh_features(str(config), str(home), return_state=True)
    assert (state.name, state.is_failed(), len(read())) == ("Blocked", True, 400)

    config = job_file(monitor__retrain__input_drift=0.5)
    assert refresh_features(str(config), str(home))["retrain"]
    assert (read(2)["_split"][400:] == "new").all()
    assert not (read(3)["_split"] == "new").any()
    assert refresh_features(str(config), str(home), return_state=True).name == "Unchanged"
