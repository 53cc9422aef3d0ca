"""What a run and the commands after it do when no option is given."""

import mlflow
import numpy as np
import polars as pl
import pytest

from latentab import Embedder, FeatureStore
from latentab.report.snippets import usage_snippet
from support import customers, learned, snapshots, table

SHOP = ("--name", "shop", "--target", "y")


def test_a_rare_class_a_copy_of_the_target_and_training_rows(
    cli, write, read, home, tmp_path, monkeypatch, capsys
):
    labels = pl.when(pl.col("x") + pl.col("id") % 3 > 2.2).then(pl.lit("churned"))
    rows = table(600).with_columns(y=labels.otherwise(pl.lit("stayed")))
    rows = rows.with_columns(status=pl.col("y").replace({"churned": "X", "stayed": None}))
    options = ("--id", "id", "--metric", "macro_f1", "--threshold", "f1")
    result = cli("run", write(rows), *SHOP, *options)
    assert "one-to-one copy of the target" in result["stderr"]
    stored, out = read(), tmp_path / "out.csv"
    assert stored["score_churned"].mean() < 0.4
    cli("embed", "shop", write(rows.drop("y", "status"), "again"), "--out", out)
    np.testing.assert_allclose(learned(pl.read_csv(out)), learned(stored), atol=1e-4)
    again = Embedder.from_store("shop", home=home).transform(rows)
    np.testing.assert_allclose(again, learned(stored), atol=1e-4)
    manifest = cli("show", "shop")["manifest"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    encoder = mlflow.pyfunc.load_model(manifest["mlflow"]["models"]["encoder"])
    np.testing.assert_allclose(encoder.predict(rows.to_pandas()), learned(stored), atol=1e-4)

    usage, script = manifest["evaluation"]["usage"], {}
    exec(usage_snippet(home / "store" / "shop" / "current", usage), script)
    capsys.readouterr()
    assert script["score"] == pytest.approx(usage["test"])
    assert script["flagged"].tolist() == (script["p"] >= usage["threshold"]).tolist()

    twins = rows.with_columns(id=pl.col("id") + 10_000, x=pl.col("x") + 0.001)
    cli("update", "shop", write(twins, "twins"))
    store = FeatureStore(home)
    found = [n in store.similar("shop", n + 10_000)["id"] for n in rows["id"]]
    assert np.mean(found) >= 0.99
    with pytest.warns(UserWarning, match="without --time"):
        assert "status" not in store.join(rows["id", "day"], "shop", "id", "day")


def test_rows_in_a_gap_and_late_rows_know_no_later_label(cli, write, read):
    rows, roles = snapshots(60, 16, 7), ("--id", "customer", "--time", "day")
    cli("run", write(rows), *SHOP, *roles, "--set", "label_delay=21d")
    stored = read()
    blocks = stored.filter(_split="train").group_by("_fold").agg(pl.max("day"))
    gap = stored.filter(
        pl.col("day") < stored.filter(_split="validation")["day"].min(), _split="gap"
    )
    assert gap["_fold"].count() == len(gap) > 0
    assert gap["_fold"].max() <= blocks["_fold"].max()
    late = rows.head(60).with_columns(customer=pl.col("customer") + 1000)
    cli("update", "shop", write(late, "late"))
    assert read().filter(pl.col("customer") >= 1000)["score_true"].null_count() == 60


def test_moving_across_a_retrain_keeps_the_rows_and_never_a_deleted_entity(shop, cli, read, write):
    first = cli("show", "shop")["space"]
    cli("update", "shop", write(table(10, seed=1)))
    second = cli("retrain", write(table(20, seed=2)), *SHOP, "--id", "id")["space"]
    back = cli("rollback", "shop")
    assert (back["space"], len(read())) == (first, 430)
    assert (cli("promote", "shop")["space"], len(read())) == (second, 430)
    cli("delete", "shop", write(table()[:3].select("id"), "gone"))
    for moved in (
        ("rollback", "shop"),
        ("promote", "shop@1", "--no-catch-up"),
        ("promote", "shop@3"),
    ):
        cli(*moved)
        assert read()["id"].min() == 3
    assert cli("verify", "shop")["problems"] == []


def test_a_stopped_log_is_refused_by_every_command(cli, write, tmp_path):
    rows, log = customers(60)
    roles = ("--id", "customer", "--time", "day", "--events", write(log, "log"))
    result = cli("run", write(rows), *SHOP, *roles, "--set", "label_delay=28d")
    assert "--categorical" not in result["stderr"]
    later = write(rows.tail(60).with_columns(pl.col("day").dt.offset_by("5mo")), "later")
    for command in (("predict", "--out", tmp_path / "out.csv"), ("update",)):
        words = (command[0], "shop", later, *command[1:])
        assert "derive.log.ended=true" in cli(*words, status=2)["error"]
        cli(*words, "--set", "derive.log.ended=true")
    cli("predict", "shop", later, "--out", tmp_path / "out.csv")
