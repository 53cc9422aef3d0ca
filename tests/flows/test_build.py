"""The whole flow, through the command line, against a real Prefect server."""

import json

import duckdb
import mlflow
import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from latentab import FeatureStore
from support import learned, table


def stored(home, version=None):
    return FeatureStore(home).read("shop", version).collect()


def test_the_store_holds_the_source_unchanged_and_reads_without_latentab(published):
    current = published / "store" / "shop" / "current"
    rows = pl.read_parquet(current / "*.parquet")
    assert_frame_equal(rows.select(table().columns), table())
    assert {
        dtype for name, dtype in rows.schema.items() if name.startswith(("emb_", "score_"))
    } == {pl.Float32}
    assert dict(rows["_split"].value_counts().rows()) == pytest.approx(
        {"train": 260, "validation": 60, "test": 80}, abs=1
    )
    assert (rows["_fold"].is_not_null() == (rows["_split"] == "train")).all()
    assert len(pd.read_parquet(current)) == 400
    assert duckdb.connect().execute(
        "select count(distinct id) from read_parquet(?)", [f"{current}/*.parquet"]
    ).fetchone() == (400,)
    suffixes = {path.suffix for path in current.resolve().parent.rglob("*.*")}
    assert suffixes == {".parquet", ".json", ".safetensors", ".gz", ".npy"}


@pytest.mark.events
def test_each_step_is_a_task_and_the_result_keeps_the_contract(cli, home, write):
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.client.schemas.sorting import FlowRunSort

    options = "--target", "y", "--encoder", "recontab", "--models", "lightgbm,xgboost"
    result = cli("run", write(table()), *options)
    assert (result["name"], result["version"], result["metric"]) == ("shop", 1, "auroc")
    assert result["path"] == str(home / "store" / "shop" / "v0001" / "data")
    tried = {(score["model"], score["features"]) for score in result["scores"]}
    assert tried >= {("lightgbm", f) for f in ("raw", "embedding", "raw+embedding")}
    assert {model for model, features in tried if features == "raw"} >= {"lightgbm", "xgboost"}
    finalists = result["best_raw"], result["best_learned"]
    assert result["champion"] == max(finalists, key=lambda score: score["validation"])
    assert result["lift"]["value"] == result["best_learned"]["test"] - result["best_raw"]["test"]
    assert result["lift"]["low"] <= result["lift"]["value"] <= result["lift"]["high"]
    assert list((home / "work").glob("*/")) == []
    with get_client(sync_client=True) as client:
        [run] = client.read_flow_runs(sort=FlowRunSort.START_TIME_DESC, limit=1)
        tasks = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run.id]}))
    assert run.state.is_completed()
    assert {task.name.split("-")[0] for task in tasks} >= {
        "validate",
        "split",
        "prepare",
        "pretrain",
        "embed",
        "train",
    }


def test_a_later_run_is_checked_against_the_first_and_keys_keep_their_split(cli, home, write):
    cli("run", write(table()), "--target", "y")
    broken = cli("run", write(table().with_columns(x=pl.lit("tall"))), "--target", "y", status=2)
    assert "'x' should hold number values" in broken["error"]
    assert "Pretrained" not in broken["stderr"]

    grown = pl.concat([table(100, seed=1).with_columns(city=pl.lit("Rome")), table().reverse()])
    second = cli("run", write(grown), "--target", "y", "--seed", 5)
    assert second["version"] == 2
    assert any(
        "'city' has a new category in 100 of 500 rows" in warning for warning in second["warnings"]
    )
    assert stored(home)["_split"][100:].reverse().equals(stored(home, 1)["_split"])
    names = [
        {path.name for path in (home / "store" / "shop" / v / "data").iterdir()}
        for v in ("v0001", "v0002")
    ]
    assert not names[0] & names[1]

    suite = home / "store" / "shop" / "suite.json"
    suite.write_text(
        suite.read_text(encoding="utf-8").replace('"warning"', '"critical"'), encoding="utf-8"
    )
    assert "new category" in cli("run", write(grown), "--target", "y", status=2)["error"]


def test_the_same_seed_gives_the_same_version_in_any_batch_size(
    cli, home, write, published, monkeypatch
):
    monkeypatch.setattr("latentab.readers.source._CELLS_PER_BATCH", 1)
    result = cli("run", write(table()), "--target", "y", "--id", "id")
    assert len(list((home / "store" / "shop" / "current").iterdir())) == 2
    assert result["space"] == cli("show", "shop", home=published)["space"]
    assert learned(stored(home)) == pytest.approx(learned(stored(published)), abs=1e-5)


@pytest.mark.parametrize("encoder", ["auto", "recontab", "entity"])
@pytest.mark.parametrize("cross_fit", [True, False])
def test_training_rows_do_not_give_away_shuffled_labels_unless_cross_fitting_is_off(
    cli, home, write, encoder, cross_fit
):
    rng = np.random.default_rng(0)
    noise = pl.DataFrame(rng.normal(size=(500, 3))).with_columns(
        code=pl.Series(rng.integers(0, 2000, 500)).cast(pl.String), y=rng.permutation(500) % 2
    )
    settings = {"cross_fit.enabled": cross_fit, "pretrain.epochs": 60, "pretrain.patience": "null"}
    settings |= {
        "pretrain.batch_size": 32,
        "pretrain.max_size" if encoder == "entity" else "pretrain.embedding_size": 8,
        "preparation.max_levels": 400,
    }
    flags = [flag for key, value in settings.items() for flag in ("--set", f"{key}={value}")]
    result = cli(
        "run", write(noise), "--target", "y", "--encoder", encoder, "--models", "lightgbm", *flags
    )
    train = stored(home).filter(_split="train")
    strongest = max(abs(roc_auc_score(train["y"], column) - 0.5) for column in learned(train).T)
    chance = norm.ppf(1 - 0.005 / 9) * (3 * len(train)) ** -0.5  # 99% for the largest of nine
    assert (strongest < chance) == cross_fit
    assert result["label_exposed"] != cross_fit


@pytest.mark.parametrize("encoder", ["auto", "recontab"])
def test_without_a_target_it_is_self_supervised(cli, home, write, tmp_path, encoder):
    result = cli("run", write(table()), "--encoder", encoder)
    assert (result["scores"], result["lift"], result["champion"]) == ([], None, None)
    assert (learned(stored(home)).std(axis=0) > 0).all()
    assert (
        "without a target"
        in cli("predict", "shop", write(table()), "--out", tmp_path / "o.parquet", status=2)[
            "error"
        ]
    )


def test_a_table_of_odd_names_and_types_is_stored_served_and_updated(cli, home, write, tmp_path):
    odd = ("*", "x[0]", "a b", "a_b", 'price ("$")', "[red]", "列", "X", "^x$", "_KEY", "_split")
    frame = table(task="multiclass").with_columns(
        pl.when(pl.col("id") % 3 == 0).then("y").alias("y"),
        pl.col("id").cast(pl.String).cast(pl.Binary),
        pl.col("city").cast(pl.Enum(["Oslo", "Lima", "Pune", "Köln"])),
        tags=pl.concat_list("id"),
        none=None,
        nan=np.nan,
        emb_000=pl.col("x") * 2,
    )
    frame = frame.hstack([(frame["x"] % (i + 1)).alias(name) for i, name in enumerate(odd)])
    renamed = {name: f"{name} (source)" for name in odd[-3:]}
    roles = ["--target", "y", "--id", "id", "--ignore", "emb_000,_KEY"]
    result = cli("run", write(frame), *roles, "--encoder", "recontab")
    assert "'_KEY' is renamed '_KEY (source)'" in result["warnings"][0]
    assert "'tags'" in result["warnings"][1], result["warnings"]
    rows = stored(home)
    assert_frame_equal(rows[:, : frame.width], frame.rename(renamed))
    assert rows.columns[frame.width] == "emb_000_latentab"
    assert np.isfinite(learned(rows)).all()
    query = "select count(distinct _key), count(distinct _split) from read_parquet(?)"
    assert duckdb.connect().execute(query, [f"{result['path']}/*.parquet"]).fetchone() == (400, 3)

    # The user's own rows and the store's give the same values.
    held_out = rows["_split"] != "train"
    ours = pl.selectors.ends_with("_latentab")
    expected = pytest.approx(rows.filter(held_out).select(ours).to_numpy(), abs=1e-5)
    tracked = cli("show", "shop")["manifest"]["mlflow"]
    mlflow.set_tracking_uri(tracked["tracking_uri"])
    model = mlflow.pyfunc.load_model(tracked["models"]["encoder"])
    mlflow.set_tracking_uri(None)
    for given in (frame.filter(held_out), rows.filter(held_out)):
        cli("embed", "shop", write(given), "--out", tmp_path / "out.parquet")
        assert pl.read_parquet(tmp_path / "out.parquet").select(ours).to_numpy() == expected
        assert model.predict(given.to_pandas()).to_numpy() == expected

    later = {"none": pl.lit("a"), "nan": pl.lit("b"), "city": pl.lit("Rome")}
    cli("update", "shop", write(frame[:2].with_columns(**later)))
    assert stored(home)[:3].select(list(later)).rows() == [
        *[("a", "b", "Rome")] * 2,
        (None, None, frame["city"][2]),
    ]
    assert cli("show", "shop")["manifest"]["schema"]["none"] == "String"
    assert cli("verify", "shop")["problems"] == []


def test_require_lift_keeps_a_useless_version_from_becoming_current(cli, home, write):
    easy = write(table().with_columns(y=pl.col("city").eq_missing("Lima")))
    first = cli("run", easy, "--target", "y", "--require-lift")
    assert (first["verdict"], first["current"]) == ("no clear difference", False)
    assert "shop@1" in cli("show", "shop", status=2)["error"]
    x = np.random.default_rng(0).normal(size=(1000, 6))
    smooth = write(pl.DataFrame(x).with_columns(y=x.sum(axis=1)), "smooth")
    assert cli("run", smooth, "--target", "y", "--require-lift", "--set", "pretrain.epochs=15")[
        "current"
    ]


def test_a_refit_in_time_learns_from_every_label_and_keeps_the_verdict(cli, home, write, tmp_path):
    frame = table(600, task="regression")
    options = ["run", write(frame), "--target", "y", "--time", "day", "--set", "split.gap=3d"]
    plain, refitted = cli(*options), cli(*options, "--refit")
    assert refitted["lift"] == plain["lift"]
    assert refitted["space"] != plain["space"]
    latest = [
        cli("show", f"shop@{n}")["manifest"]["encoder"]["latest_label_time"][:10] for n in (1, 2)
    ]
    assert latest == [
        str(stored(home, 1).filter(_split="validation")["day"].max()),
        str(frame["day"].max()),
    ]
    assert stored(home)["_fold"].null_count() == 0
    assert stored(home)["_split"].equals(stored(home, 1)["_split"])
    new = table(300, seed=1, task="regression")
    cli("predict", "shop", write(new, "new"), "--out", tmp_path / "out.parquet")
    assert (pl.read_parquet(tmp_path / "out.parquet")["prediction"] - new["y"]).std() < 0.8 * new[
        "y"
    ].std()
    json.dumps(refitted, allow_nan=False)
